"""Exploration that any algorithm can have. It runs on NumPy and on TensorFlow."""

from collections.abc import Collection

from rlcore.config.agents import BY_ACTION
from rlcore.errors import InputError
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.distributions import Uniform
from rlcore.policy.modules import ForwardPass
from rlcore.policy.specs import Spec, Specs


def epsilon_random(p: ForwardPass, specs: Specs, actions: Arrays, masks: Arrays, epsilons: Arrays) -> dict[str, Array]:
    """Each element of an action, replaced by one of its allowed values with the chance that `epsilons` gives it."""
    assert p.random is not None
    explored = dict(actions)
    for name, epsilon in epsilons.items():
        spec = specs[name]
        other = Uniform(p.xp, spec, p.lead, masks.get(name)).sample(p.random)
        explored[name] = p.xp.where(p.random.uniform((*p.lead, *spec.shape)) < epsilon, other, actions[name])
    return explored


def own_exploration(given: Collection[str], specs: Specs) -> dict[str, str]:
    """For each action that `exploration_by_action` covers, the name of its runtime value."""
    if unknown := set(given) - {*specs, "bool", "int", "float"}:
        raise InputError(f"agent.exploration_by_action names {sorted(unknown)}, but the actions are {list(specs)}.")
    keys = {name: name if name in given else spec.type for name, spec in specs.items()}
    return {name: BY_ACTION + key for name, key in keys.items() if key in given}


def _within_bounds(p: ForwardPass, spec: Spec, action: Array) -> Array:
    return p.xp.clip(action, -1.0, 1.0) if spec.is_bounded else action


def with_own_noise(p: ForwardPass, spec: Spec, action: Array, deviation: Array) -> Array:
    """A float action plus Gaussian noise whose deviation is in the environment's units."""
    assert p.random is not None
    return _within_bounds(p, spec, action + deviation * p.random.normal((*p.lead, *spec.shape)) / spec.unit_size)


def noise_name(action: str) -> str:
    """Where among the internals an action's Ornstein-Uhlenbeck noise lies."""
    return f"noise/{action}"


def with_noise(p: ForwardPass, specs: Specs, actions: Arrays, hyper: Arrays) -> dict[str, Array]:
    """Float actions plus x = (1 - theta) * last x + deviation * normal, kept within their bounds.

    Where the pass's internals hold no last x, the noise is Gaussian.
    """
    assert p.random is not None
    noisy = dict(actions)
    for name, spec in specs.items():
        if spec.type == "float":
            noise = hyper["action_noise"] * p.random.normal((*p.lead, *spec.shape))
            if (key := noise_name(name)) in p.internals:
                noise = p.internals[key] = noise + (1 - hyper["noise_theta"]) * p.internals[key]
            noisy[name] = _within_bounds(p, spec, actions[name] + noise)
    return noisy
