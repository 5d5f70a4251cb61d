"""Recorded episodes in NumPy, from which batches are built on demand."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlcore.memory.batch import Batch
from rlcore.policy import NUMPY, Arrays, Interface
from rlcore.policy.preprocessing import Preprocessing, past_name
from rlcore.traces import Trace


def _joined(parts: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Demonstrations:
    """Stores each observation once. The row after an episode's last step holds its final observation."""

    def __init__(self, traces: Sequence[Trace], interface: Interface, preprocessing: Preprocessing) -> None:
        self._past = preprocessing.frames
        self.actions = _joined([trace.actions for trace in traces])
        self.reward = np.concatenate([trace.reward for trace in traces])
        self.terminal = np.concatenate([trace.terminal for trace in traces])
        self.ends = np.flatnonzero(self.terminal) + 1
        self.starts = np.concatenate([[0], self.ends[:-1]])
        episode = np.repeat(np.arange(len(self.ends)), self.ends - self.starts)
        self._row, self._age = np.arange(len(self)) + episode, np.arange(len(self)) - self.starts[episode]
        masked = interface.masks.keys() | {name for trace in traces for name in trace.observations.masks}
        frames, masks = [], []
        for trace in traces:
            ends = np.flatnonzero(trace.terminal) + 1
            states = {
                name: np.insert(x, ends, trace.last.states[name], 0) for name, x in trace.observations.states.items()
            }
            frames.append({n: x for n, x in preprocessing.next_frames(NUMPY, None, states).items() if n in states})
            given = {
                name: np.insert(x, ends, trace.last.masks[name], 0) for name, x in trace.observations.masks.items()
            }
            possible = {name: interface.actions[name].possible for name in sorted(masked)}
            rows = len(trace.terminal) + len(ends)
            masks.append({n: given.get(n, np.broadcast_to(x, (rows, *x.shape))) for n, x in possible.items()})
        self._frames, self._masks = _joined(frames), _joined(masks)

    def __len__(self) -> int:
        return len(self.terminal)

    def _observations(self, row: np.ndarray, age: np.ndarray) -> tuple[Arrays, Arrays]:
        frames = {
            past_name(name, back): values[row - np.minimum(age, back)]
            for name, values in self._frames.items()
            for back in range(self._past[name] + 1)
        }
        return frames, {name: values[row] for name, values in self._masks.items()}

    def batch(self, steps: np.ndarray) -> Batch:
        """The steps at these `[time, batch]` indices, without recurrent state. -1 pads."""
        row, age, terminal = self._row[steps], self._age[steps], self.terminal[steps]
        (states, masks), after = self._observations(row, age), self._observations(row + 1, age + 1)
        actions = {name: values[steps] for name, values in self.actions.items()}
        reward, valid = self.reward[steps], (steps >= 0).astype(np.float32)
        return Batch(states, masks, {}, actions, reward, terminal == 1, terminal == 2, *after, age, valid, {})

    def in_order(self, time: int, columns: int) -> Iterator[Batch]:
        """All steps, in batches of one shape. Each episode goes to the column that is shortest so far."""
        assigned: list[list[int]] = [[] for _ in range(columns)]
        for start, end in zip(self.starts, self.ends, strict=True):
            min(assigned, key=len).extend(range(start, end))
        table = np.full((-(-max(map(len, assigned)) // time) * time, columns), -1)
        for column, steps in enumerate(assigned):
            table[: len(steps), column] = steps
        return (self.batch(table[start : start + time]) for start in range(0, len(table), time))
