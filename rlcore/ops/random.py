"""Counter-based random numbers inside compiled code.

This is SplitMix64 (Steele, Lea and Flood, 2014): number i of a stream is a hash of `key + i * GAMMA`. It is a
handful of elementwise operations, which XLA fuses with whatever uses the numbers.
"""

import math

from rlcore.backend.tensorflow import tf
from rlcore.ops.tensors import computed_once
from rlcore.policy.arrays import Array, Shape

_GAMMA = 0x9E3779B97F4A7C15


def _u64(value: int) -> Array:
    return tf.constant(value % 2**64, tf.uint64)


def _mix(z: Array) -> Array:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        z = tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, _u64(shift)))
        z = z if factor is None else z * _u64(factor)
    return z


class TensorRandom:
    """The stream of a 64-bit key. A call advances it at trace time, so each iteration of a loop must `fork`."""

    def __init__(self, key: Array | int) -> None:
        self._key = tf.cast(key, tf.uint64)
        self._taken = 0

    def _next(self, counters: Array, reserve: int) -> Array:
        start, self._taken = self._taken + 1, self._taken + reserve
        return _mix(self._key + (tf.cast(counters, tf.uint64) + _u64(start)) * _u64(_GAMMA))

    def fork(self, counter: Array) -> "TensorRandom":
        """A separate stream for each value of `counter` below 2**48, such as a loop's index."""
        return TensorRandom(self._next(counter, 2**48))

    def bits(self, shape: Shape) -> Array:
        """64 random bits for each element."""
        size = math.prod(shape)
        return tf.reshape(self._next(tf.range(size, dtype=tf.int64), size), shape)

    def uniform(self, shape: Shape) -> Array:
        top = tf.cast(tf.bitwise.right_shift(self.bits(shape), _u64(41)), tf.int32)
        return (tf.cast(top, tf.float32) + 0.5) * 2.0**-23

    def normal(self, shape: Shape) -> Array:
        radius, angle = tf.unstack(self.uniform((2, *shape)))
        return computed_once(tf.sqrt(-2 * tf.math.log(radius)) * tf.cos(2 * math.pi * angle))

    def permutation(self, size: int) -> Array:
        return tf.math.top_k(self.uniform((size,)), size).indices
