"""A data set as the source of experience."""

from collections.abc import Iterator

import numpy as np

from rlcore import seeds
from rlcore.collectors.base import Collector, Rollout
from rlcore.config import Settings
from rlcore.datasets import Dataset
from rlcore.memory.batch import Batch
from rlcore.memory.transitions import Transitions
from rlcore.ops import Hyperparameters, State
from rlcore.policy.preprocessing import Preprocessing

_SAMPLE = 100_000
"""Steps from which the normalisers are fitted."""


class DatasetCollector(Collector):
    """A rollout is `rollout_steps` random minibatches, along the time axis. So a run's steps are gradient steps."""

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing, settings: Settings) -> None:
        assert settings.dataset is not None
        self._dataset, self._rows, self._seed = dataset, dataset.split(settings.dataset)[0], settings.training.seed
        self._steps = Transitions(dataset, preprocessing, self._rows)
        self._shape = settings.rollout_steps, getattr(settings.agent, "batch_size")  # noqa: B009

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        steps = seeds.generator(self._seed, seeds.Stream.CLONING, index).integers(len(self._steps), size=self._shape)
        return Rollout(self._steps.batch(steps), len(steps), {}, {})

    def sample(self) -> Iterator[Batch]:
        """Steps from all over the data, each at most once, in the shape of rollouts."""
        count, size = len(self._steps), self._shape[0] * self._shape[1]
        steps = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
        padded = np.pad(steps, (0, -len(steps) % size), constant_values=-1)
        return map(self._steps.batch, padded.reshape(-1, *self._shape))

    def running_returns(self, discount: float) -> np.ndarray:
        """R = discount * R + reward, over the latest steps, as an agent that had played them would have found it."""
        rows, running = self._rows[-_SAMPLE:], [0.0]
        for reward, age in zip(self._dataset.reward[rows].tolist(), self._dataset.age[rows].tolist(), strict=True):
            running.append(reward + discount * running[-1] * (age > 0))
        return np.array(running)
