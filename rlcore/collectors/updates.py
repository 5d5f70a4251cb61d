"""Learning from rollouts that are in NumPy: at once, or when enough whole episodes have come together."""

from collections.abc import Mapping

import numpy as np

from rlcore import seeds
from rlcore.backend.functions import Function
from rlcore.collectors.base import Table
from rlcore.collectors.programs import shared_program, uses_xla
from rlcore.memory.batch import Batch
from rlcore.memory.queue import EpisodeQueue
from rlcore.memory.replay import Variables
from rlcore.ops import tf
from rlcore.ops.loops import pack
from rlcore.ops.optimizers import State
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import Array, Arrays, under
from rlcore.progress import GRADIENT_STEPS
from rlcore.training.build import Learner

_QUEUE = "queue/"

# An update is traced once for each size of a padded batch. That is meant, and TensorFlow's advice on it is noise.
tf.get_logger().addFilter(lambda record: not ("retracing" in (text := record.getMessage()) and "rlcore." in text))


class _Program:
    """The compiled update. It holds no state, so that agents can share it."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.columns: list[str] = []
        self.run, self.track, self.store = (
            Function(function, uses_xla(learner)) for function in (self._run, self._track, learner.store)
        )

    def _hyper(self, values: Array) -> Arrays:
        return dict(zip(self.learner.hyper_names, tf.unstack(values), strict=True))

    def _track(self, state: State, rollout: Batch, values: Array) -> State:
        return self.learner.track(state, rollout, self._hyper(values))

    def _run(
        self, state: State, memory: Variables, rollout: Batch, values: Array, counters: Array
    ) -> tuple[State, Array]:
        key, done = tf.unstack(counters)
        state, metrics = self.learner.update(state, memory, rollout, self._hyper(values), TensorRandom(key).fork(done))
        return state, pack(metrics, self.columns)


class Updater:
    """`values` are in the order of the learner's `hyper_names`. Metrics have one row."""

    def __init__(self, learner: Learner, seed: int) -> None:
        self.program: _Program = shared_program(learner, learner.algorithm.interface, None, lambda: _Program(learner))
        self.track, self.store = self.program.track, self.program.store
        self._key, self._settings = seeds.key(seed, seeds.Stream.LEARNING), learner.algorithm.settings
        self.queue = self._marked = EpisodeQueue(learner.count)

    def mark(self) -> None:
        """Note the point to which `undo` returns."""
        self._marked = self.queue.copy()

    def undo(self) -> None:
        self.queue = self._marked

    def learn(
        self, state: State, memory: Variables, rollout: Batch, values: np.ndarray, done: int
    ) -> tuple[State, Table]:
        """Learn from a rollout, or queue it until enough episodes have ended."""
        if episodes := self._settings.waits_for_episodes:
            self.queue.add(rollout)
            if len(self.queue) < episodes:
                return state, {GRADIENT_STEPS: np.zeros(1)}
            rollout = self.queue.take(self._settings.reused_episodes)
        return self.update(state, memory, rollout, values, done)

    def update(
        self, state: State, memory: Variables, rollout: Batch, values: np.ndarray, done: int
    ) -> tuple[State, Table]:
        state, row = self.program.run(state, memory, rollout, values, np.array([self._key, done], np.int64))
        return state, dict(zip(self.program.columns, row.numpy()[:, None], strict=False))

    def position(self) -> dict[str, np.ndarray]:
        return {_QUEUE + name: value for name, value in self.queue.content().items()}

    def restore(self, position: Mapping[str, np.ndarray]) -> None:
        self.queue.fill(under(_QUEUE, position))
