"""The host driver: any Gymnasium environment, acting in NumPy between compiled updates."""

from collections.abc import Mapping

import numpy as np

from rlcore import seeds
from rlcore.drivers.base import Downloaded, Table
from rlcore.drivers.episodes import Episodes
from rlcore.drivers.faults import FaultReporter, fault_error, find_faults
from rlcore.drivers.frames import FramePool
from rlcore.drivers.updates import Updater
from rlcore.envs import Recipe, open_pool
from rlcore.envs.pool import Pool, stack
from rlcore.learners import Learner
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Variables
from rlcore.ops.optimizers import State
from rlcore.policy.arrays import NUMPY, Arrays, NumpyRandom
from rlcore.policy.faults import first_fault
from rlcore.policy.modules import Pass
from rlcore.progress import EPISODE_SUMS
from rlcore.recorder import RecordingPool, TraceWriter


class HostDriver:
    """Trains on copies of a Gymnasium environment, in this process or in workers."""

    name = "host"
    most_rollouts = 1

    def __init__(
        self, learner: Learner, recipe: Recipe, rollout_steps: int, seed: int, writer: TraceWriter | None
    ) -> None:
        interface = learner.algorithm.interface
        self.learner, self.interface, self.rollout_steps, self.seed = learner, interface, rollout_steps, seed
        self._updater = Updater(learner, seed)
        self.program = self._updater.program
        self._faults, self._abandoned = FaultReporter(rollout_steps, learner.count), False

        def opening() -> Pool:
            pool, preprocessing = open_pool(recipe, interface, learner.count), learner.preprocessing
            pool = RecordingPool(pool, writer) if writer else pool
            return pool if preprocessing.passes_through else FramePool(pool, preprocessing, learner.count)

        self._episodes = Episodes(opening, learner.count, learner.internals, seed)

    def initial_state(self) -> State:
        return {}

    def collect(self, params: Arrays, hyper: Arrays, done: int) -> tuple[Batch, np.ndarray]:
        """A rollout in NumPy, and the count, return and length summed over the episodes that ended in it."""
        episodes, count = self._episodes, self.learner.count
        random = NumpyRandom(seeds.generator(self.seed, seeds.Stream.ACTING, done))
        steps, sums = [], np.zeros(3)
        for time in range(self.rollout_steps):
            (states, masks), internals, age = episodes.seen, episodes.internals, episodes.length.copy()
            if fault := first_fault(states, masks):  # before a real environment gets an action made from it
                raise fault_error(fault, done * self.rollout_steps + time)
            p = Pass(NUMPY, params, (count,), dict(internals), random=random)
            actions = self.learner.act(p, states, masks, hyper)
            seen, *scalars = episodes.step(self.interface.to_environment(NUMPY, actions), p.internals, sums)
            steps.append((states, masks, internals, actions, *scalars, *seen, age))
        fields = [stack(field) if isinstance(field[0], dict) else np.array(field) for field in zip(*steps, strict=True)]
        rollout = Batch._make([*fields, np.ones((self.rollout_steps, count), np.float32), {}])
        return rollout._replace(reward=rollout.reward.astype(np.float32)), sums

    def advance(self, state: State, memory: Variables, hyper: Table, done: int) -> tuple[State, Table]:
        self._settle()
        self._updater.mark()
        values = np.concatenate([hyper[name] for name in self.learner.hyper_names], dtype=np.float32)
        rollout, sums = self.collect(Downloaded(state), dict(zip(self.learner.hyper_names, values, strict=True)), done)
        faults = find_faults(NUMPY, self.learner.preprocessing.stored, rollout)
        self._faults.report({label: value[None] for label, value in faults.items()}, done)
        state, metrics = self._updater.learn(state, memory, rollout, values, done)
        return state, {**metrics, **dict(zip(EPISODE_SUMS, sums[:, None], strict=True))}

    def _settle(self) -> None:
        if self._abandoned:
            self._episodes.restart(self._episodes.copies)
            self._abandoned = False

    def position(self) -> dict[str, np.ndarray]:
        return self._episodes.position() | self._updater.position() | {"abandoned": np.array(self._abandoned)}

    def restore(self, position: Mapping[str, np.ndarray]) -> None:
        self._updater.restore(position)
        self._abandoned = bool(position["abandoned"])
        if self._abandoned:
            self._episodes.number = position["number"].copy()
        else:
            self._episodes.restore(position)

    def abandon_episodes(self) -> None:
        self._abandoned = True

    def undo(self) -> None:
        self._updater.undo()
        self.abandon_episodes()

    def close(self) -> None:
        self._episodes.pool.close()
