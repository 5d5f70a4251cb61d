"""Buffers rollouts in NumPy, for agents that learn from whole episodes."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from rlcore.memory.batch import Batch, from_arrays, to_arrays
from rlcore.ops import tf

MAX_EPISODE = 100_000
"""An episode that has run for longer than this is learned from in parts, as if a time limit had cut it."""
MIN_SIZE = 256


def _joined(batches: list[Batch]) -> Batch:
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)


def _part(batch: Batch, rows: Any) -> Batch:
    return tf.nest.map_structure(lambda x: x[rows].copy(), batch)


class EpisodeQueue:
    """Holds the episodes that have ended, and each copy's running one, as pieces of shape `[steps, 1]`."""

    def __init__(self, copies: int) -> None:
        self._running: list[list[Batch]] = [[] for _ in range(copies)]
        self._ended: list[Batch] = []

    def __len__(self) -> int:
        """The episodes that have ended."""
        return len(self._ended)

    def copy(self) -> "EpisodeQueue":
        """A shallow copy. The pieces are never changed in place."""
        other = EpisodeQueue(0)
        other._running, other._ended = [list(pieces) for pieces in self._running], list(self._ended)
        return other

    def add(self, rollout: Batch) -> None:
        done = rollout.terminated | rollout.truncated
        for copy, pieces in enumerate(self._running):
            if pieces and (rollout.age[0, copy] == 0 or sum(len(piece.age) for piece in pieces) >= MAX_EPISODE):
                truncated = pieces[-1].truncated.copy()  # abandoned, or too long
                truncated[-1] = True
                pieces[-1] = pieces[-1]._replace(truncated=truncated)
                self._end(pieces)
            cuts = sorted({0, *(np.flatnonzero(done[:, copy]) + 1), len(done)})
            for start, stop in pairwise(cuts):
                pieces.append(_part(rollout, (slice(start, stop), slice(copy, copy + 1))))
                if done[stop - 1, copy]:
                    self._end(pieces)

    def _end(self, pieces: list[Batch]) -> None:
        self._ended.append(_joined(pieces))
        pieces.clear()

    def add_ended(self, episode: Batch) -> None:
        self._ended.append(episode)

    def take(self, keep: int = 0) -> Batch:
        """All ended episodes end to end, padded to a power of two so that few sizes are compiled.

        The latest `keep` stay in the queue.
        """
        batch, self._ended = _joined(self._ended), self._ended[-keep:] if keep else []
        steps = len(batch.age)
        rows = np.arange(max(MIN_SIZE, 1 << (steps - 1).bit_length()))
        return _part(batch, np.minimum(rows, steps - 1))._replace(valid=(rows < steps)[:, None].astype(np.float32))

    def state_dict(self) -> dict[str, np.ndarray]:
        """For a checkpoint. `owners` gives each episode's copy, or -1 if it has ended."""
        episodes = [(-1, episode) for episode in self._ended]
        episodes += [(copy, _joined(pieces)) for copy, pieces in enumerate(self._running) if pieces]
        if not episodes:
            return {}
        arrays = {"owners": np.array([o for o, _ in episodes]), "lengths": np.array([len(e.age) for _, e in episodes])}
        return arrays | to_arrays(_joined([episode for _, episode in episodes]))

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The inverse of `state_dict`, for an empty queue."""
        if not arrays:
            return
        batch = from_arrays(arrays)
        for owner, stop, length in zip(arrays["owners"], np.cumsum(arrays["lengths"]), arrays["lengths"], strict=True):
            (self._ended if owner < 0 else self._running[owner]).append(_part(batch, slice(stop - length, stop)))
