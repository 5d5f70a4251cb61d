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


def noise_name(action: str) -> str:
    """Where among the internals an action's Ornstein-Uhlenbeck noise lies."""
    return f"noise/{action}"


def with_noise(p: Pass, specs: Specs, actions: Arrays, hyper: Arrays) -> dict[str, Array]:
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
            noisy[name] = p.xp.clip(actions[name] + noise, -1.0, 1.0) if spec.is_bounded else actions[name] + noise
    return noisy
