"""What happens to states before a network sees them. It travels with the policy."""

from collections.abc import Sequence

from .arrays import Array, Arrays, Namespace
from .modules import Weight
from .specs import Specs

CLIP = 10.0
"""Standardised values are kept within this many deviations."""


def statistics(path: str, shape: tuple[int, ...]) -> dict[str, Weight]:
    """The state of a running mean and variance."""
    return {
        f"{path}/mean": Weight(shape),
        f"{path}/variance": Weight(shape, "ones"),
        f"{path}/count": Weight(()),
    }


class Preprocessing:
    """Standardises the states in `normalize` with running statistics, which only a learner moves."""

    def __init__(self, states: Specs, normalize: Sequence[str]) -> None:
        self.outputs = states
        self.paths = {name: f"normalizer/states/{name}" for name in normalize}
        self.weights = {
            key: weight
            for name, path in self.paths.items()
            for key, weight in statistics(path, states[name].shape).items()
        }

    def apply(self, xp: Namespace, params: Arrays, states: Arrays) -> dict[str, Array]:
        inputs = dict(states)
        for name, path in self.paths.items():
            scaled = (inputs[name] - params[f"{path}/mean"]) / xp.sqrt(params[f"{path}/variance"] + 1e-8)
            inputs[name] = xp.clip(scaled, -CLIP, CLIP)
        return inputs
