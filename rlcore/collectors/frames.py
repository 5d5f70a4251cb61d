"""A pool whose copies show preprocessing's frames in place of their observations."""

from collections.abc import Sequence

import numpy as np

from rlcore.envs.vector import Columns, Observations, StepResult, VectorEnv
from rlcore.policy.arrays import NUMPY, Arrays
from rlcore.policy.preprocessing import Preprocessing


class PreprocessedVectorEnv:
    """Shrinks each observation once, and keeps each copy's earlier frames."""

    def __init__(self, pool: VectorEnv, preprocessing: Preprocessing, count: int) -> None:
        self._pool, self._preprocessing = pool, preprocessing
        specs = preprocessing.stored | preprocessing.past
        self._frames = {name: np.zeros((count, *spec.shape), spec.dtype) for name, spec in specs.items()}

    def _shown(self, copies: Sequence[int], before: Columns | None, seen: Observations) -> Observations:
        frames = self._preprocessing.frames_after(NUMPY, before, seen.states)
        for name, value in frames.items():
            self._frames[name][copies] = value
        return Observations(frames, seen.masks)

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Observations:
        return self._shown(copies, None, self._pool.reset(copies, seeds))

    def step(self, copies: Sequence[int], actions: Arrays) -> StepResult:
        outcome = self._pool.step(copies, actions)
        before = {name: value[copies] for name, value in self._frames.items()}
        return outcome._replace(seen=self._shown(copies, before, outcome.seen))

    def errors(self) -> int:
        return self._pool.errors()

    def close(self) -> None:
        self._pool.close()
