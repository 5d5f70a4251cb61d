"""Cuts a rollout into sequences, and deals those out to minibatches."""

import math
from dataclasses import dataclass

import numpy as np

from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import Array


def sequences(batch: Batch, length: int) -> Batch:
    """`[time, copies]` as `[length, sequences]`. The last sequence of each copy is padded with invalid steps."""
    time, copies = batch.reward.shape
    pieces = math.ceil(time / length)

    def cut(x: Array) -> Array:
        rest = x.shape[2:]
        if pieces * length > time:
            x = tf.concat([x, tf.repeat(x[-1:], pieces * length - time, 0)], 0)
        if length > 1:
            x = tf.transpose(tf.reshape(x, (pieces, length, copies, -1)), (1, 0, 2, 3))
        return tf.reshape(x, (length, pieces * copies, *rest))

    padded = tf.pad(batch.valid, [(0, pieces * length - time), (0, 0)])
    valid = tf.reshape(tf.transpose(tf.reshape(padded, (pieces, length, copies)), (1, 0, 2)), (length, -1))
    return tf.nest.map_structure(cut, batch)._replace(valid=valid)


@dataclass(frozen=True)
class Minibatches:
    """The fewest minibatches of at most `limit` that hold all `total` sequences. Sizes differ by one at most."""

    total: int
    limit: int

    @property
    def count(self) -> int:
        return math.ceil(self.total / self.limit)

    def deal(self, random: TensorRandom) -> Array:
        """One epoch's `[count, size]` indices, in which each sequence appears once, and -1 pads."""
        size = math.ceil(self.total / self.count)
        order = random.permutation(self.total) if self.count > 1 else np.arange(self.total)
        order = tf.pad(tf.cast(order, tf.int64), [(0, size * self.count - self.total)], constant_values=-1)
        return tf.transpose(tf.reshape(order, (size, self.count)))

    def take(self, batch: Batch, indices: Array) -> Batch:
        if self.count == 1:
            return batch
        inside = tf.maximum(indices, 0)
        taken = tf.nest.map_structure(lambda x: tf.gather(x, inside, axis=1), batch)
        return taken._replace(valid=taken.valid * tf.cast(indices >= 0, tf.float32))
