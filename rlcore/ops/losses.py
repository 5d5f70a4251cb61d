"""Losses, for each sample."""

from rlcore.ops import tf
from rlcore.policy.arrays import Array


def clipped_surrogate(ratio: Array, advantage: Array, low: Array, high: Array) -> Array:
    """-min(ratio * A, clip(ratio, low, high) * A) (Schulman et al., 2017)."""
    clipped = tf.stop_gradient(tf.clip_by_value(ratio, low, high))
    return -tf.where(ratio * advantage <= clipped * advantage, ratio, clipped) * advantage
