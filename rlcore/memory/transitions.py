"""Builds batches from a data set, on demand."""

from collections.abc import Iterator

import numpy as np

from rlcore.datasets import Dataset
from rlcore.memory.batch import Batch
from rlcore.policy.preprocessing import Preprocessing


class Transitions:
    """The steps in some `rows` of a data set, by default all, numbered from 0."""

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing, rows: np.ndarray | None = None) -> None:
        self._data, self._preprocessing = dataset.resized(preprocessing), preprocessing
        self._rows = np.flatnonzero(dataset.is_step) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def starts(self) -> np.ndarray:
        """The steps that do not follow from the one before."""
        return np.flatnonzero((np.diff(self._rows, prepend=-2) > 1) | (self._data.age[self._rows] == 0))

    def batch(self, steps: np.ndarray) -> Batch:
        """The steps at these `[time, batch]` indices, without recurrent state. -1 pads."""
        data, rows = self._data, self._rows[steps]
        after, terminated = np.minimum(rows + 1, len(data.reward) - 1), data.terminated[rows]
        return Batch(
            states=data.frames(rows, self._preprocessing),
            masks={name: values[rows] for name, values in data.masks.items()},
            internals={},
            actions={name: values[rows] for name, values in data.actions.items()},
            reward=data.reward[rows],
            terminated=terminated,
            truncated=~terminated & ~data.is_step[after],
            next_states=data.frames(after, self._preprocessing),
            next_masks={name: values[after] for name, values in data.masks.items()},
            age=data.age[rows].astype(np.int64),
            valid=(steps >= 0).astype(np.float32),
            extras={},
        )

    def in_order(self, time: int, columns: int) -> Iterator[Batch]:
        """All steps, in batches of one shape. Each episode goes to the column that is shortest so far."""
        assigned: list[list[int]] = [[] for _ in range(columns)]
        starts = self.starts
        for start, end in zip(starts, [*starts[1:], len(self)], strict=True):
            min(assigned, key=len).extend(range(start, end))
        table = np.full((-(-max(map(len, assigned)) // time) * time, columns), -1)
        for column, steps in enumerate(assigned):
            table[: len(steps), column] = steps
        return (self.batch(table[start : start + time]) for start in range(0, len(table), time))
