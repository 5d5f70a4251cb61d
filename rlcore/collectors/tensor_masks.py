"""Reads masks from a tensor environment's observations, in every form that the host collector accepts."""

import math
from functools import reduce
from typing import Any

import numpy as np

from rlcore.ops import tf
from rlcore.policy import Array
from rlcore.policy.interface import Interface, follow


def read_tensor_mask(interface: Interface, name: str, observation: Any) -> Array:
    """The mask of one action, with a row for each copy, from a batch of observations."""
    value = follow(observation, interface.masks[name].path)
    origins = _origins(interface, name, value)
    flat = tf.concat([tf.reshape(tf.cast(x, tf.bool), (x.shape[0], -1)) for x in tf.nest.flatten(value)], 1)
    if np.array_equal(origins.ravel(), np.arange(flat.shape[1])):
        return tf.reshape(flat, (flat.shape[0], *origins.shape))
    return tf.gather(flat, np.maximum(origins, 0), axis=1) & (origins >= 0)


def _origins(interface: Interface, name: str, value: Any) -> np.ndarray:
    """Where each entry of the mask lies in a flattened row of `value`, or -1 for a choice that does not exist.

    `Interface.read_masks` works on NumPy and only rearranges entries. To find that rearrangement, the entries are
    numbered, and each binary digit of the numbers is passed through it as a mask.
    """
    shapes = [tuple(x.shape[1:]) for x in tf.nest.flatten(value)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    numbers, origins = np.arange(ends[-1]) + 1, np.full(interface.actions[name].possible.shape, -1)
    for digit in range(int(ends[-1]).bit_length()):
        parts = np.split((numbers >> digit) % 2 == 1, ends[:-1])
        row = tf.nest.pack_sequence_as(value, [x.reshape(shape) for x, shape in zip(parts, shapes, strict=True)])
        observation = reduce(lambda inner, key: {key: inner}, reversed(interface.masks[name].path), row)
        origins += interface.read_masks({"observation": observation})[name] * 2**digit
    return origins
