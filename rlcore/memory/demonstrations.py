"""Recorded steps in NumPy, from which batches are cut as they are needed."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlcore.memory.batch import Batch
from rlcore.policy.arrays import NUMPY, Arrays
from rlcore.policy.interface import Interface
from rlcore.policy.preprocessing import Preprocessing, past_name
from rlcore.traces import Trace


def _joined(parts: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Demonstrations:
    """Each frame is held once, in a row. The row after an episode's last step holds what followed it."""

    def __init__(self, traces: Sequence[Trace], interface: Interface, preprocessing: Preprocessing) -> None:
        self._past = preprocessing.frames
        self.actions = _joined([trace.actions for trace in traces])
        self.reward = np.concatenate([trace.reward for trace in traces])
        self.terminal = np.concatenate([trace.terminal for trace in traces])
        self.ends = np.flatnonzero(self.terminal) + 1
        self.starts = np.concatenate([[0], self.ends[:-1]])
        episode = np.repeat(np.arange(len(self.ends)), self.ends - self.starts)
        self._row, self._age = np.arange(len(self)) + episode, np.arange(len(self)) - self.starts[episode]
        masked = interface.masks.keys() | {name for trace in traces for name in trace.seen.masks}
        frames, masks = [], []
        for trace in traces:
            ends = np.flatnonzero(trace.terminal) + 1
            shown = {name: np.insert(x, ends, trace.last.states[name], 0) for name, x in trace.seen.states.items()}
            frames.append({n: x for n, x in preprocessing.frames_after(NUMPY, None, shown).items() if n in shown})
            given = {name: np.insert(x, ends, trace.last.masks[name], 0) for name, x in trace.seen.masks.items()}
            possible = {name: interface.actions[name].possible for name in sorted(masked)}
            rows = len(trace.terminal) + len(ends)
            masks.append({n: given.get(n, np.broadcast_to(x, (rows, *x.shape))) for n, x in possible.items()})
        self._frames, self._masks = _joined(frames), _joined(masks)

    def __len__(self) -> int:
        return len(self.terminal)

    def _shown(self, row: np.ndarray, age: np.ndarray) -> tuple[Arrays, Arrays]:
        frames = {
            past_name(name, back): values[row - np.minimum(age, back)]
            for name, values in self._frames.items()
            for back in range(self._past[name] + 1)
        }
        return frames, {name: values[row] for name, values in self._masks.items()}

    def batch(self, steps: np.ndarray) -> Batch:
        """The steps at these `[time, batch]` indices, without recurrent state. -1 pads."""
        row, age, terminal = self._row[steps], self._age[steps], self.terminal[steps]
        actions = {name: values[steps] for name, values in self.actions.items()}
        return Batch(
            *(*self._shown(row, age), {}, actions, self.reward[steps], terminal == 1, terminal == 2),
            *(*self._shown(row + 1, age + 1), age, (steps >= 0).astype(np.float32), {}),
        )

    def in_order(self, time: int, columns: int) -> Iterator[Batch]:
        """All steps, in batches of one shape. Each episode goes to the column that is shortest so far."""
        dealt: list[list[int]] = [[] for _ in range(columns)]
        for start, end in zip(self.starts, self.ends, strict=True):
            min(dealt, key=len).extend(range(start, end))
        table = np.full((-(-max(map(len, dealt)) // time) * time, columns), -1)
        for column, steps in enumerate(dealt):
            table[: len(steps), column] = steps
        return (self.batch(table[start : start + time]) for start in range(0, len(table), time))
