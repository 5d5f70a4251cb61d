"""Losses of single samples, and diagnostics of a critic."""

from collections.abc import Mapping
from typing import Any

from rlcore.backend.tensorflow import tf
from rlcore.ops.loops import Metrics
from rlcore.ops.tensors import sum_over_actions, weighted_mean, weighted_variance
from rlcore.policy import Array


def clipped_surrogate(ratio: Array, advantage: Array, low: Array, high: Array) -> Array:
    """-min(ratio * A, clip(ratio, low, high) * A) (Schulman et al., 2017)."""
    clipped = tf.stop_gradient(tf.clip_by_value(ratio, low, high))
    return -tf.where(ratio * advantage <= clipped * advantage, ratio, clipped) * advantage


def huber(error: Array, delta: Array) -> Array:
    """error ** 2 / 2 up to |error| = delta, and linear beyond. A delta of 0 stands for no limit."""
    slope = tf.stop_gradient(tf.where(delta > 0, tf.clip_by_value(error, -delta, delta), error))
    return slope * (error - 0.5 * slope)


def quantile_huber(quantiles: Array, samples: Array, delta: float) -> Array:
    """The quantile regression loss (Dabney et al., 2018), averaged over all pairs from the last axes of the two.

    It is quadratic for errors below `delta`, and linear beyond.
    """
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = (samples[..., None, :] - quantiles[..., None]) / delta
    sizes = delta * tf.where(tf.abs(errors) < 1, 0.5 * errors * errors, tf.abs(errors) - 0.5)
    return tf.reduce_mean(tf.where(errors < 0, 1 - levels, levels) * sizes, (-1, -2))


def saturation_penalty(policies: Mapping[str, Any]) -> Array:
    """The squared distance by which a deterministic actor's outputs exceed 2.5 before the tanh.

    Further out, the slope of tanh vanishes, and an actor that an untrained critic has pushed there never returns.
    """
    return sum_over_actions(tf.square(tf.nn.relu(tf.abs(policy.unsquashed) - 2.5)) for policy in policies.values())


def value_metrics(value: Array, advantage: Array, valid: Array) -> Metrics:
    """A critic's mean value, and the share of the variance of its targets, value + advantage, that it explains."""
    unexplained = weighted_variance(advantage, valid) / (weighted_variance(value + advantage, valid) + 1e-8)
    return {"value/mean": weighted_mean(value, valid), "value/explained_variance": 1 - unexplained}
