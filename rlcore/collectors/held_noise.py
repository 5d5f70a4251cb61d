"""Exploration that holds its direction: each environment copy keeps its random numbers for a run of steps.

A run has n steps with probability 1 / (n (n + 1)), cut at `exploration_hold`: the heavy tail of Dabney et al. (2021).
Whether to explore is held too, so an epsilon still is the share of random steps.
Only half of the episodes hold, since some tasks need a quick series of different actions.
"""

from dataclasses import dataclass

from rlcore.policy import Array, ForwardPass, Specs
from rlcore.policy.arrays import Shape

_STEPS_LEFT, _HOLDS = "noise/steps_left", "noise/holds"


def held_internals(specs: Specs) -> dict[str, Shape]:
    """The shapes of the held numbers: whether to take a random action, which one, and a float action's noise."""
    shapes: dict[str, Shape] = {_STEPS_LEFT: (), _HOLDS: ()}
    for name, spec in specs.items():
        shapes[f"noise/epsilon/{name}"] = spec.shape
        shapes[f"noise/uniform/{name}"] = spec.possible.shape if spec.choices else spec.shape
        shapes |= {} if spec.choices else {f"noise/normal/{name}": spec.shape}
    return shapes


def begin_step(fwd: ForwardPass, longest: Array) -> Array:
    """Counts a step of each copy's run. Returns the copies for which a new run begins."""
    assert fwd.random is not None
    xp, left, holds = fwd.xp, fwd.internals[_STEPS_LEFT], fwd.internals[_HOLDS]
    holds = fwd.internals[_HOLDS] = xp.where(holds == 0, fwd.random.uniform(fwd.lead), holds)  # once in an episode
    is_new, length = left < 1, xp.minimum(1 / fwd.random.uniform(fwd.lead), longest)
    fwd.internals[_STEPS_LEFT] = xp.where(is_new, xp.where(holds < 0.5, length, 1.0), left) - 1
    return is_new


@dataclass(frozen=True)
class HeldRandom:
    """A `Random` that gives new numbers to the copies in `is_new`, and those in `fwd.internals[key]` to the others."""

    fwd: ForwardPass
    is_new: Array
    key: str

    def uniform(self, shape: Shape) -> Array:
        assert self.fwd.random is not None
        return self._held(self.fwd.random.uniform(shape))

    def normal(self, shape: Shape) -> Array:
        assert self.fwd.random is not None
        return self._held(self.fwd.random.normal(shape))

    def _held(self, new: Array) -> Array:
        xp, internals = self.fwd.xp, self.fwd.internals
        is_new = xp.reshape(self.is_new, (-1, *[1] * (len(new.shape) - 1)))
        internals[self.key] = xp.where(is_new, new, internals[self.key])
        return internals[self.key]
