"""The actor: preprocessing, a torso that computes features, and a head for each action."""

from typing import Any

from .arrays import Array, Arrays
from .heads import HEADS
from .modules import ForwardPass, combine
from .networks import Definition, torso
from .preprocessing import Preprocessing
from .specs import Specs


class Actor:
    """The network of a policy, without its weights. It is built from a JSON definition:

    `{"preprocessing": {state: steps}, "network": torso, "heads": {action: {"type": name, ...}}, "samples": bool}`
    """

    def __init__(self, states: Specs, actions: Specs, definition: Definition) -> None:
        self.definition = definition
        self.preprocessing = Preprocessing(states, definition["preprocessing"])
        self.samples = bool(definition.get("samples"))
        """Whether the policy samples its actions in evaluation too."""
        kinds = {head["type"] for head in definition["heads"].values()}
        self.is_stochastic = bool(kinds - {"deterministic", "action_values", "constant"})
        self.has_mode = "uniform" not in kinds
        """Whether it has a most likely action. The random agent has none."""
        self.torso = torso("actor", self.preprocessing.outputs, definition["network"])
        self.heads = {}
        for name, spec in actions.items():
            options = dict(definition["heads"][name])
            self.heads[name] = HEADS[options.pop("type")](f"actor/head/{name}", self.torso.shape, spec, **options)
        network = combine(self.distributions, (), self.torso, *self.heads.values())
        self.weights, self.internals = network.weights, network.internals
        self.shapes = {name: w.shape for name, w in {**self.preprocessing.weights, **self.weights}.items()}
        """The shape of each array that acting reads: the weights, and the statistics of the preprocessing."""
        self.convolves = any(weight.regularized and len(weight.shape) > 2 for weight in self.weights.values())

    def distributions(self, fwd: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Any]:
        """A distribution for each action, from preprocessed states. An actor without weights needs no features."""
        return self.from_features(fwd, self.torso.apply(fwd, inputs) if self.weights else None, masks)

    def from_features(self, fwd: ForwardPass, features: Array | None, masks: Arrays) -> dict[str, Any]:
        return {name: head.apply(fwd, features, masks.get(name)) for name, head in self.heads.items()}

    def act(self, fwd: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Array]:
        """Sampled actions if `fwd.random` is set, and otherwise the most likely ones."""
        distributions = self.distributions(fwd, inputs, masks)
        if fwd.random is None:
            return {name: each.mode() for name, each in distributions.items()}
        return {name: each.sample(fwd.action_random.get(name, fwd.random)) for name, each in distributions.items()}
