"""Turns a collector of rollouts into one of whole episodes, for `agent.batch_episodes`."""

from collections.abc import Mapping

import numpy as np

from rlcore.collectors.base import Collector, Rollout
from rlcore.config import Settings
from rlcore.memory.queue import EpisodeQueue
from rlcore.ops import Hyperparameters, State
from rlcore.policy.arrays import prefixed, under


class WholeEpisodes(Collector):
    """Queues the steps of `inner`, and yields a batch once enough episodes have ended."""

    def __init__(self, inner: Collector, settings: Settings) -> None:
        self._inner, self._agent = inner, settings.agent
        self._queue = self._queue_before = EpisodeQueue(settings.count)

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        self._queue_before = self._queue.copy()
        rollout = self._inner.collect(state, hyper, index)
        assert rollout.batch is not None
        self._queue.add(rollout.batch)
        is_ready = len(self._queue) >= (self._agent.episodes_per_update or 0)
        return rollout._replace(batch=self._queue.take(self._agent.reused_episodes) if is_ready else None)

    def initial_state(self) -> State:
        return self._inner.initial_state()

    def state_dict(self) -> dict[str, np.ndarray]:
        return self._inner.state_dict() | prefixed(queue=self._queue.state_dict())

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._queue.load_state_dict(under("queue/", arrays))
        self._inner.load_state_dict(arrays)

    def discard_rollout(self) -> None:
        self._queue = self._queue_before
        self._inner.discard_rollout()

    def close(self) -> None:
        self._inner.close()
