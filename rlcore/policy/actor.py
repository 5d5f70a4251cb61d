"""The actor: preprocessing, a torso and a head for each action, built from a JSON definition."""

from typing import Any

from .arrays import Array, Arrays
from .heads import HEADS
from .modules import ForwardPass, combine
from .networks import Definition, torso
from .preprocessing import Preprocessing
from .specs import Specs


class Actor:
    """A policy's functions, without its weights.

    The definition is `{"preprocessing": {state: steps}, "network": torso, "heads": {action: {"type": name, ...}}}`.
    With `"samples": true`, the policy draws its actions in evaluation too.
    """

    def __init__(self, states: Specs, actions: Specs, definition: Definition) -> None:
        self.definition = definition
        self.preprocessing = Preprocessing(states, definition["preprocessing"])
        self.samples = bool(definition.get("samples"))
        kinds = {head["type"] for head in definition["heads"].values()}
        self.is_stochastic = bool(kinds - {"deterministic", "action_values", "constant"})
        self.has_mode = "uniform" not in kinds
        self.torso = torso("actor", self.preprocessing.outputs, definition["network"])
        self.heads = {}
        for name, spec in actions.items():
            options = dict(definition["heads"][name])
            self.heads[name] = HEADS[options.pop("type")](f"actor/head/{name}", self.torso.shape, spec, **options)
        network = combine(self.distributions, (), self.torso, *self.heads.values())
        self.weights, self.internals = network.weights, network.internals
        self.shapes = {name: w.shape for name, w in {**self.preprocessing.weights, **self.weights}.items()}
        """All arrays that acting reads."""
        self.convolves = any(weight.regularized and len(weight.shape) > 2 for weight in self.weights.values())

    def distributions(self, p: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Any]:
        """A distribution for each action, from preprocessed states. Without weights, no head looks at them."""
        return self.from_features(p, self.torso.apply(p, inputs) if self.weights else None, masks)

    def from_features(self, p: ForwardPass, features: Array, masks: Arrays) -> dict[str, Any]:
        return {name: head.apply(p, features, masks.get(name)) for name, head in self.heads.items()}

    def act(self, p: ForwardPass, inputs: Arrays, masks: Arrays) -> dict[str, Array]:
        """Sampled actions if the pass has random numbers, and otherwise the most likely ones."""
        distributions = self.distributions(p, inputs, masks)
        return {name: d.mode() if p.random is None else d.sample(p.random) for name, d in distributions.items()}
