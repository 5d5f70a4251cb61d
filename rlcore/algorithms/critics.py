"""Critics of a state and float actions."""

from rlcore.policy.actor import Actor
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.heads import projection
from rlcore.policy.modules import ForwardPass, combine
from rlcore.policy.networks import chain, torso
from rlcore.policy.specs import Specs


class ActionCritics:
    """`count` critics Q(s, a), designed like the actor.

    They share one `torso` of the branches and the layers up to the last recurrent one, which sees states only.
    The actions join its features, and each critic has the remaining layers for itself.
    """

    def __init__(self, actor: Actor, actions: Specs, count: int) -> None:
        definition, self.actions = actor.definition["network"], actions
        layers = definition["layers"]
        cut = max((i + 1 for i, layer in enumerate(layers) if layer["type"] in ("lstm", "gru")), default=0)
        self.torso = torso("critic", actor.preprocessing.outputs, {**definition, "layers": layers[:cut]})
        width = self.torso.shape[0] + sum(spec.size for spec in actions.values())
        own = layers[cut:]
        if not any(layer["type"] == "dense" for layer in own):  # Q would be linear in the action
            own = [{"type": "dense", "size": 256, "activation": "relu"}, *own]
        bodies = [chain(f"critic/q{i}", (width,), own) for i in range(count)]
        self.parts = [(body, projection(f"critic/q{i}/head", body.shape, (), 0.1)) for i, body in enumerate(bodies)]
        self.weights = combine(self.values, (), self.torso, *(m for part in self.parts for m in part)).weights

    def values(self, p: ForwardPass, features: Array, actions: Arrays, count: int | None = None) -> list[Array]:
        """The value of each of the first `count` critics, from rows of the torso's features."""
        xp = p.xp
        x = xp.concat([features, *(xp.reshape(actions[n], (-1, spec.size)) for n, spec in self.actions.items())], -1)
        return [head.apply(p, body.apply(p, x)) for body, head in self.parts[:count]]
