"""A sum tree, which draws slots in proportion to their priorities (Schaul et al., 2016).

Each level is a `[nodes, FAN]` variable whose row sums are the entries of the level above. A wide tree is
shallow, so a draw takes few sequential operations. Sums are recomputed from the children, and never drift.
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


def draw(levels: Sequence[tf.Variable], shares: Array) -> tuple[Array, Array]:
    """The slots at these shares, from 0 to 1, of the total, and their priorities. None has priority 0."""
    slots = tf.zeros(shares.shape, tf.int64)
    for level in reversed(levels):
        children = level.sparse_read(slots)
        before = tf.matmul(children, _BEFORE)
        target = shares * tf.reduce_sum(children, 1) if level is levels[-1] else shares
        reached = (before <= target[:, None]) & (children > 0)
        child = tf.argmax(tf.where(reached, np.arange(1, FAN + 1, dtype=np.float32), 0.0), 1)
        chosen = tf.one_hot(child, FAN)
        slots, shares = slots * FAN + child, tf.maximum(target - tf.reduce_sum(chosen * before, 1), 0)
    return slots, tf.reduce_sum(chosen * children, 1)
