"""A sum tree, which samples slots in proportion to their priorities (Schaul et al., 2016).

Each level is a `[nodes, FAN]` variable whose row sums are the entries of the level above. A wide tree is
shallow, so sampling takes few sequential operations. Sums are recomputed from the children, and never drift.
"""

import math
from collections.abc import Sequence

import numpy as np

from rlcore.ops import tf
from rlcore.policy.arrays import Array, Shape

FAN = 32
_BEFORE = np.triu(np.ones((FAN, FAN), np.float32), 1)


def level_shapes(slots: int) -> list[Shape]:
    """From the leaves up to the root, which is one row."""
    shapes = [(math.ceil(slots / FAN), FAN)]
    while shapes[-1][0] > 1:
        shapes.append((math.ceil(shapes[-1][0] / FAN), FAN))
    return list(shapes)


def set_priorities(levels: Sequence[tf.Variable], slots: Array, priorities: Array) -> None:
    for level in levels:
        nodes = slots // FAN
        level.scatter_nd_update(tf.stack([nodes, slots % FAN], 1), priorities)
        slots, priorities = nodes, tf.reduce_sum(level.sparse_read(nodes), 1)


def sample(levels: Sequence[tf.Variable], fractions: Array) -> tuple[Array, Array]:
    """The slots at these fractions of the total priority, and their priorities, which are never 0."""
    slots = tf.zeros(fractions.shape, tf.int64)
    for level in reversed(levels):
        children = level.sparse_read(slots)
        before = tf.matmul(children, _BEFORE)
        target = fractions * tf.reduce_sum(children, 1) if level is levels[-1] else fractions
        reached = (before <= target[:, None]) & (children > 0)
        child = tf.argmax(tf.where(reached, np.arange(1, FAN + 1, dtype=np.float32), 0.0), 1)
        chosen = tf.one_hot(child, FAN)
        slots, fractions = slots * FAN + child, tf.maximum(target - tf.reduce_sum(chosen * before, 1), 0)
    return slots, tf.reduce_sum(chosen * children, 1)
