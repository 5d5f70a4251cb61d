"""Losses, for each sample."""

from rlcore.ops import tf
from rlcore.policy.arrays import Array


def clipped_surrogate(ratio: Array, advantage: Array, low: Array, high: Array) -> Array:
    """-min(ratio * A, clip(ratio, low, high) * A) (Schulman et al., 2017)."""
    clipped = tf.stop_gradient(tf.clip_by_value(ratio, low, high))
    return -tf.where(ratio * advantage <= clipped * advantage, ratio, clipped) * advantage


def huber(error: Array, delta: Array) -> Array:
    """error ** 2 / 2 up to |error| = delta, and linear beyond. A delta of 0 stands for no limit."""
    slope = tf.stop_gradient(tf.where(delta > 0, tf.clip_by_value(error, -delta, delta), error))
    return slope * (error - 0.5 * slope)
