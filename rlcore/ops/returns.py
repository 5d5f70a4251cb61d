"""Estimates of returns and advantages. Every argument but the scalars is `[time, batch]`."""

from rlcore.ops import tf
from rlcore.ops.loops import scan
from rlcore.policy.arrays import Array


def accumulate(terms: Array, factors: Array, start: Array, reverse: bool = False) -> Array:
    """y[t] = terms[t] + factors[t] * y[t - 1], from y[-1] = start. With `reverse`, t + 1 stands for t - 1."""

    def step(total: Array, x: tuple) -> tuple:
        total = x[0] + x[1] * total
        return total, total

    return scan(step, start, (terms, factors), like=start, reverse=reverse)[1]


def generalized_advantages(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    done: Array,
    valid: Array,
    discount: Array,
    gae_lambda: Array,
) -> Array:
    """A[t] = delta[t] + discount * lambda * (1 - done[t]) * A[t + 1] (Schulman et al., 2016).

    delta[t] = reward[t] + discount * (1 - terminated[t]) * next_value[t] - value[t]. `next_value` belongs to the
    step's real next observation, so an episode that was only cut short keeps its bootstrap.
    """
    delta = valid * (reward + discount * tf.where(terminated, 0.0, next_value) - value)
    return accumulate(delta, tf.where(done, 0.0, discount * gae_lambda), tf.zeros(delta.shape[1:]), reverse=True)
