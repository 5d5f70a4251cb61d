"""Allocates a replay buffer's variables, and moves their content to and from checkpoints."""

import math
from collections.abc import Mapping

import numpy as np

from rlcore.backend.ram import require_room, shortage
from rlcore.errors import InputError
from rlcore.memory.replay import Layout, Variables
from rlcore.ops import tf

_CHUNK_BYTES = 2**26


def size_in_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


def allocate(layout: Layout, on_cpu: bool) -> Variables:
    """Zeroed variables on the current device, or an error if they do not fit."""
    needed = size_in_bytes(layout)
    advice = "Lower agent.memory.capacity, or shrink the states with a resize step in agent.preprocessing."
    if on_cpu:
        require_room("The replay buffer", needed, advice)
    try:
        return {name: tf.Variable(tf.zeros(shape, dtype), trainable=False) for name, (shape, dtype) in layout.items()}
    except tf.errors.ResourceExhaustedError:
        if on_cpu:
            raise shortage("The replay buffer", needed, advice) from None
        raise InputError(
            f"The replay buffer needs {needed / 1e9:,.1f} GB, more than the GPU has free. {advice}"
        ) from None


def content(variables: Variables, rows: int) -> dict[str, np.ndarray]:
    """The first `rows` of each field, and all priorities. On a CPU they are views: release them before training."""
    arrays = {name: np.asarray(variable.read_value_no_copy()) for name, variable in variables.items()}
    return {name: array if name.startswith("priorities/") else array[:rows] for name, array in arrays.items()}


def fill(variables: Variables, arrays: Mapping[str, np.ndarray]) -> None:
    """The inverse of `content`. It goes piece by piece, so that no whole copy is made."""
    for name, variable in variables.items():
        array = arrays[name]
        if array.shape[1:] != variable.shape[1:] or len(array) > variable.shape[0]:
            raise ValueError(f"the memory's {name} has the shape {array.shape}, which does not fit {variable.shape}")
        rows = max(1, _CHUNK_BYTES // max(1, array[:1].nbytes))
        for start in range(0, len(array), rows):
            piece = array[start : start + rows]
            tf.raw_ops.ResourceStridedSliceAssign(
                ref=variable.handle, begin=[start], end=[start + len(piece)], strides=[1], value=piece
            )
