"""Exploration that any algorithm can have. It runs on NumPy and on TensorFlow."""

from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.distributions import Uniform
from rlcore.policy.modules import Pass
from rlcore.policy.specs import Specs


def epsilon_random(p: Pass, specs: Specs, actions: Arrays, masks: Arrays, epsilon: Array) -> dict[str, Array]:
    """Each element of each action, replaced with probability `epsilon` by one of its allowed values."""
    assert p.random is not None
    explored = {}
    for name, spec in specs.items():
        other = Uniform(p.xp, spec, p.lead, masks.get(name)).sample(p.random)
        explored[name] = p.xp.where(p.random.uniform((*p.lead, *spec.shape)) < epsilon, other, actions[name])
    return explored
