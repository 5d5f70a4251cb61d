"""A vector environment that returns frames: resized observations, with the earlier ones that a stack needs."""

from collections.abc import Sequence

import numpy as np

from rlcore.envs.vector import Columns, Observations, StepResult, VectorEnv, VectorEnvWrapper
from rlcore.policy import NUMPY, Arrays
from rlcore.policy.preprocessing import Preprocessing


class PreprocessedVectorEnv(VectorEnvWrapper):
    """Resizes each observation once, and keeps each copy's earlier frames."""

    def __init__(self, envs: VectorEnv, preprocessing: Preprocessing, count: int) -> None:
        super().__init__(envs)
        self._preprocessing = preprocessing
        specs = preprocessing.stored | preprocessing.past
        self._frames = {name: np.zeros((count, *spec.shape), spec.dtype) for name, spec in specs.items()}

    def _to_frames(self, slots: Sequence[int], before: Columns | None, observations: Observations) -> Observations:
        frames = self._preprocessing.next_frames(NUMPY, before, observations.states)
        for name, value in frames.items():
            self._frames[name][slots] = value
        return Observations(frames, observations.masks)

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Observations:
        return self._to_frames(slots, None, self.envs.reset(slots, seeds))

    def step(self, slots: Sequence[int], actions: Arrays) -> StepResult:
        result = self.envs.step(slots, actions)
        before = {name: value[slots] for name, value in self._frames.items()}
        return result._replace(observations=self._to_frames(slots, before, result.observations))
