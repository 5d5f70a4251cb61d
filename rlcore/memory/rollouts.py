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
    def count(self) -> Array:
        return math.ceil(self.total / self.limit)

    def deal(self, random: TensorRandom) -> Array:
        """One epoch's `[count, size]` indices, in which each sequence appears once, and -1 pads."""
        size = math.ceil(self.total / self.count)
        order = random.permutation(self.total) if self.count > 1 else np.arange(self.total)
        order = tf.pad(tf.cast(order, tf.int64), [(0, size * self.count - self.total)], constant_values=-1)
        return tf.transpose(tf.reshape(order, (size, self.count)))

    def take(self, batch: Batch, indices: Array) -> Batch:
        if type(self) is Minibatches and self.count == 1:
            return batch
        inside = tf.maximum(indices, 0)
        taken = tf.nest.map_structure(lambda x: tf.gather(x, inside, axis=1), batch)
        return taken._replace(valid=taken.valid * tf.cast(indices >= 0, tf.float32))


@dataclass(frozen=True)
class PaddedMinibatches(Minibatches):
    """The same for the sequences that are `present`. Their number, and so `count`, is known only at run time."""

    present: Array

    @property
    def number(self) -> Array:
        return tf.reduce_sum(tf.cast(self.present, tf.int64))

    @property
    def count(self) -> Array:
        return (self.number + self.limit - 1) // self.limit

    def shuffled(self, random: TensorRandom) -> Array:
        """All indices, of which the present ones come first."""
        keys = tf.where(self.present, random.uniform((self.total,)), -1.0)
        return tf.cast(tf.math.top_k(keys, self.total).indices, tf.int64)

    def deal(self, random: TensorRandom) -> Array:
        places = np.arange(math.ceil(self.total / self.limit))[:, None] + np.arange(self.limit) * self.count
        dealt = tf.gather(self.shuffled(random), tf.minimum(places, self.total - 1))
        return tf.where(places < self.number, dealt, np.int64(-1))


@dataclass(frozen=True)
class Subsample(PaddedMinibatches):
    """One minibatch an epoch: a `share` of the present sequences, at most `limit`, drawn with replacement."""

    share: float

    @property
    def count(self) -> Array:
        return 1

    def deal(self, random: TensorRandom) -> Array:
        size = min(self.limit, math.ceil(self.share * self.total))
        places = tf.cast(random.bits((size,)), tf.int64) % tf.maximum(self.number, 1)
        wanted = tf.maximum(tf.floor(self.share * tf.cast(self.number, tf.float32)), 1)
        drawn = tf.gather(self.shuffled(random), places)
        return tf.where(np.arange(size, dtype=np.float32) < wanted, drawn, np.int64(-1))[None]
