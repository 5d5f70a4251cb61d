"""Cuts a rollout into sequences, and splits those into minibatches."""

import math
from dataclasses import dataclass

import numpy as np

from rlcore.memory.batch import Batch
from rlcore.ops import TensorRandom, tf
from rlcore.policy import Array


def sequences(batch: Batch, length: int) -> Batch:
    """`[time, copies]` as `[length, sequences]`. The last sequence of each copy is padded with invalid steps."""
    time, copies = batch.reward.shape
    per_copy = math.ceil(time / length)

    def cut(x: Array) -> Array:
        rest = x.shape[2:]
        if per_copy * length > time:
            x = tf.concat([x, tf.repeat(x[-1:], per_copy * length - time, 0)], 0)
        if length > 1:
            x = tf.transpose(tf.reshape(x, (per_copy, length, copies, -1)), (1, 0, 2, 3))
        return tf.reshape(x, (length, per_copy * copies, *rest))

    padded = tf.pad(batch.valid, [(0, per_copy * length - time), (0, 0)])
    valid = tf.reshape(tf.transpose(tf.reshape(padded, (per_copy, length, copies)), (1, 0, 2)), (length, -1))
    return tf.nest.map_structure(cut, batch)._replace(valid=valid)


@dataclass(frozen=True)
class Minibatches:
    """The fewest minibatches of at most `limit` that hold all `total` sequences. Sizes differ by one at most."""

    total: int
    limit: int

    @property
    def count(self) -> Array | int:
        return math.ceil(self.total / self.limit)

    def indices(self, random: TensorRandom) -> Array:
        """One epoch's `[count, size]` indices, in which each sequence appears once, and -1 pads."""
        size = math.ceil(self.total / self.count)
        order = random.permutation(self.total) if self.count > 1 else np.arange(self.total)
        order = tf.pad(tf.cast(order, tf.int64), [(0, size * self.count - self.total)], constant_values=-1)
        return tf.transpose(tf.reshape(order, (size, self.count)))

    def gather(self, batch: Batch, indices: Array) -> Batch:
        if type(self) is Minibatches and self.count == 1:
            return batch
        inside = tf.maximum(indices, 0)
        taken = tf.nest.map_structure(lambda x: tf.gather(x, inside, axis=1), batch)
        return taken._replace(valid=taken.valid * tf.cast(indices >= 0, tf.float32))


@dataclass(frozen=True)
class PaddedMinibatches(Minibatches):
    """Minibatches of the valid sequences only. How many there are, and so `count`, is known only at run time."""

    is_valid: Array

    @property
    def valid_count(self) -> Array:
        return tf.reduce_sum(tf.cast(self.is_valid, tf.int64))

    @property
    def count(self) -> Array | int:
        return (self.valid_count + self.limit - 1) // self.limit

    def shuffled(self, random: TensorRandom) -> Array:
        """All indices, in random order, with the valid ones first."""
        keys = tf.where(self.is_valid, random.uniform((self.total,)), -1.0)
        return tf.cast(tf.math.top_k(keys, self.total).indices, tf.int64)

    def indices(self, random: TensorRandom) -> Array:
        ranks = np.arange(math.ceil(self.total / self.limit))[:, None] + np.arange(self.limit) * self.count
        indices = tf.gather(self.shuffled(random), tf.minimum(ranks, self.total - 1))
        return tf.where(ranks < self.valid_count, indices, np.int64(-1))


@dataclass(frozen=True)
class Subsample(PaddedMinibatches):
    """One minibatch an epoch: a `share` of the valid sequences, at most `limit`, drawn with replacement."""

    share: float

    @property
    def count(self) -> Array | int:
        return 1

    def indices(self, random: TensorRandom) -> Array:
        size = min(self.limit, math.ceil(self.share * self.total))
        ranks = tf.cast(random.bits((size,)), tf.int64) % tf.maximum(self.valid_count, 1)
        wanted = tf.maximum(tf.floor(self.share * tf.cast(self.valid_count, tf.float32)), 1)
        drawn = tf.gather(self.shuffled(random), ranks)
        return tf.where(np.arange(size, dtype=np.float32) < wanted, drawn, np.int64(-1))[None]
