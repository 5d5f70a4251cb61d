"""Estimates of returns and advantages. Arrays are `[time, batch]` unless a function says otherwise."""

import numpy as np

from rlcore.backend.tensorflow import tf
from rlcore.ops.loops import scan
from rlcore.policy import Array


def accumulate(terms: Array, factors: Array, start: Array, reverse: bool = False) -> Array:
    """y[t] = terms[t] + factors[t] * y[t - 1], from `start`. With `reverse`, it runs backwards, from y[t + 1]."""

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
    step's real next observation, so a truncated episode still bootstraps.
    """
    delta = valid * (reward + discount * tf.where(terminated, 0.0, next_value) - value)
    return accumulate(delta, tf.where(done, 0.0, discount * gae_lambda), tf.zeros(delta.shape[1:]), reverse=True)


def within_horizon(advantage: Array, done: Array, factor: Array, horizon: Array) -> Array:
    """Generalised advantages with their first n terms only: A[t] - factor ** n * A[t + n], within an episode.

    `factor` is discount * lambda, and n is the rounded `horizon`. An n of 0 changes nothing.
    """
    steps, n = advantage.shape[0], tf.round(horizon)
    left = accumulate(tf.ones_like(advantage), tf.where(done, 0.0, 1.0), tf.zeros(advantage.shape[1:]), reverse=True)
    later = tf.gather(advantage, tf.minimum(np.arange(steps) + tf.cast(n, tf.int64), steps - 1))
    return advantage - tf.where((n > 0) & (left > n), factor**n * later, 0.0)


def n_step_return(
    reward: Array, terminated: Array, usable: Array, discount: Array, horizon: Array
) -> tuple[Array, Array, Array]:
    """The sum of discount ** j * reward[j] for j < k, the discount on the bootstrap value, and k.

    The arrays are `[steps ahead, ...]`. k counts the leading `usable` steps, up to the rounded `horizon`. That
    discount is discount ** k, or 0 if one of those steps terminated.
    """
    ahead = np.arange(reward.shape[0], dtype=np.float32).reshape(-1, *[1] * (reward.shape.rank - 1))
    taken = tf.reduce_min(tf.where(usable & (ahead < tf.round(horizon)), float(len(ahead)), ahead), 0)
    counted = ahead < taken
    total = tf.reduce_sum(tf.where(counted, discount**ahead * reward, 0.0), 0)
    return total, tf.where(tf.reduce_any(counted & terminated, 0), 0.0, discount**taken), tf.cast(taken, tf.int64)


def project_distribution(returns: Array, probabilities: Array, support: np.ndarray) -> Array:
    """Moves `[..., atoms]` probabilities of `returns` onto an evenly spaced support (Bellemare et al., 2017).

    Each is split linearly between the two nearest atoms. Returns outside the support are clipped.
    """
    last = len(support) - 1
    place = tf.clip_by_value((returns - support[0]) * (last / (support[-1] - support[0])), 0, last)
    nearness = tf.nn.relu(1 - tf.abs(place[..., None] - np.arange(last + 1, dtype=np.float32)))
    return tf.reduce_sum(probabilities[..., None] * nearness, -2)
