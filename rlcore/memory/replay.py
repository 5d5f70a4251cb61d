"""The replay buffer: a ring buffer for each environment copy, which stores every observation once.

A row holds an observation and the step taken from it, so the next observation is in the next row. The row after an
episode's latest step holds only an observation, until the following step completes it. After an episode's last step
it stays that way: it keeps the final observation, and no n-step return or frame stack crosses it.

A row's *position* counts the copy's rows since the start of the run. Its *slot*, the index in each variable, is
`position % length * copies + copy`. Within a compiled call, the variables must be written before they are read,
or XLA copies them whole.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlcore.backend.ram import require_room, shortage
from rlcore.errors import InputError
from rlcore.memory import priorities
from rlcore.memory.batch import Batch
from rlcore.ops import TensorRandom, tf
from rlcore.policy.arrays import Array, Shape, prefixed

_CHUNK_BYTES = 2**26
Variables = Mapping[str, tf.Variable]
Layout = Mapping[str, tuple[Shape, str]]
"""Shapes and dtypes by name."""
HEAD = "memory/head"
"""The entry of the training state that holds the position of each copy's newest row."""


@dataclass(frozen=True)
class Rows:
    """Addresses of rows. The arrays broadcast against each other."""

    copy: Array
    position: Array

    def shifted(self, offset: Array | int) -> "Rows":
        return Rows(self.copy, self.position + offset)


@dataclass(frozen=True)
class Replay:
    """A memory's layout and operations. It holds no data: they take the `variables` and the `head`."""

    fields: Layout
    """One row's `states/`, `masks/`, `internals/` and `actions/`."""
    capacity: int
    copies: int
    past: int
    """How many earlier rows a sample needs, for frame stacks and burn-in. A row that has lost them is not sampled."""
    prioritized: bool

    @property
    def length(self) -> int:
        return math.ceil(self.capacity / self.copies)

    @property
    def _spare(self) -> int:
        """A slot to which padding is written, so that every write has the same shape."""
        return self.length * self.copies

    @property
    def layout(self) -> Layout:
        scalars = {"reward": "float32", "terminated": "bool", "is_step": "bool", "age": "int64"}
        row = {**self.fields, **{name: ((), dtype) for name, dtype in scalars.items()}}
        levels = priorities.level_shapes(self._spare + 1) if self.prioritized else []
        return {
            **{name: ((self._spare + 1, *shape), dtype) for name, (shape, dtype) in row.items()},
            **{f"priorities/{depth}": (shape, "float32") for depth, shape in enumerate(levels)},
        }

    def rows_in_use(self, head: np.ndarray) -> int:
        """How many slots, from the first, have been written."""
        return min(int(head.max()) + 1, self.length) * self.copies

    def slots(self, rows: Rows) -> Array:
        return rows.position % self.length * self.copies + rows.copy

    def read(self, variables: Variables, name: str, rows: Rows) -> Array:
        return variables[name].sparse_read(self.slots(rows))

    def read_all(self, variables: Variables, group: str, rows: Rows) -> dict[str, Array]:
        """The fields under `group/`, by their own names."""
        names = [name for name in self.fields if name.startswith(f"{group}/")]
        return {name.removeprefix(f"{group}/"): self.read(variables, name, rows) for name in names}

    def add(self, variables: Variables, head: Array, batch: Batch, priority: Array) -> Array:
        """Write a rollout, in which invalid steps come last, and return the new head."""
        valid, begins = batch.valid > 0, batch.age == 0
        taken = tf.cast(valid, tf.int64) + tf.cast(valid & begins, tf.int64)
        copies = np.arange(self.copies)
        steps = Rows(copies, head - 1 + tf.cumsum(taken))
        last = valid & tf.pad((begins | ~valid)[1:], [(0, 1), (0, 0)], constant_values=True)
        slots = tf.concat(
            [
                tf.where(valid, self.slots(steps), self._spare),
                tf.where(last, self.slots(steps.shifted(1)), self._spare),
            ],
            0,
        )
        step_rows = {
            **prefixed(states=batch.states, masks=batch.masks, internals=batch.internals, actions=batch.actions),
            **{"reward": batch.reward, "terminated": batch.terminated, "is_step": valid, "age": batch.age},
        }
        if "costs" in self.fields:  # Recorded episodes have none.
            step_rows["costs"] = batch.extras.get("costs", tf.zeros((*valid.shape, *self.fields["costs"][0])))
        last_rows = prefixed(states=batch.next_states, masks=batch.next_masks) | {"age": batch.age + 1}
        for name, variable in variables.items():
            if name in step_rows:
                after = last_rows[name] if name in last_rows else tf.zeros_like(step_rows[name])
                variable.scatter_nd_update(slots[..., None], tf.concat([step_rows[name], after], 0))
        head += tf.reduce_sum(taken, 0)
        if self.prioritized:
            without_history = self.slots(Rows(copies, head + np.arange(1, self.past + 1)[:, None]))
            values = tf.pad(tf.where(valid, priority, 0.0), [(0, valid.shape[0] + self.past), (0, 0)])
            self.prioritize(variables, tf.concat([slots, without_history], 0), values)
        return head

    def prioritize(self, variables: Variables, slots: Array, values: Array) -> None:
        priorities.set_priorities(self._levels(variables), tf.reshape(slots, [-1]), tf.reshape(values, [-1]))

    def _levels(self, variables: Variables) -> list[tf.Variable]:
        return [variables[name] for name in self.layout if name.startswith("priorities/")]

    def sample(self, variables: Variables, head: Array, size: int, random: TensorRandom) -> tuple[Rows, Array]:
        """`size` random rows with replacement, and their priorities, which are all 1 in a uniform memory."""
        if self.prioritized:
            shares = (np.arange(size, dtype=np.float32) + random.uniform((size,))) / size
            slots, priority = priorities.sample(self._levels(variables), shares)
            copy = slots % self.copies
            newest = tf.gather(head, copy)
            return Rows(copy, newest - (newest - slots // self.copies) % self.length), priority
        oldest = head - self.length + 1
        counts = tf.maximum(head - tf.where(oldest > 0, oldest + self.past, tf.zeros_like(oldest)), 0)
        ends = tf.cumsum(counts)
        index = tf.cast(random.bits((size,)), tf.int64) % tf.maximum(ends[-1], 1)
        copy = tf.reduce_sum(tf.cast(index[:, None] >= ends[:-1], tf.int64), 1)
        return Rows(copy, tf.gather(head - ends, copy) + index), tf.ones(size)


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


def used_rows(variables: Variables, rows: int) -> dict[str, np.ndarray]:
    """The first `rows` of each field, and all priorities. On a CPU they are views: release them before training."""
    arrays = {name: np.asarray(variable.read_value_no_copy()) for name, variable in variables.items()}
    return {name: array if name.startswith("priorities/") else array[:rows] for name, array in arrays.items()}


def fill(variables: Variables, arrays: Mapping[str, np.ndarray]) -> None:
    """The inverse of `used_rows`. It goes piece by piece, so that no whole copy is made."""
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
