"""The host driver: any Gymnasium environment, acting in NumPy between compiled updates."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rlcore import seeds
from rlcore.collectors.base import Downloaded, Table
from rlcore.collectors.episodes import Episodes
from rlcore.collectors.faults import FaultReporter, fault_error, find_faults
from rlcore.collectors.frames import PreprocessedVectorEnv
from rlcore.collectors.recorder import RecordingVectorEnv, TraceWriter
from rlcore.collectors.updates import Updater
from rlcore.config import Settings
from rlcore.envs import EnvFactory, make_vector_env
from rlcore.envs.vector import InOrder, VectorEnv, stack
from rlcore.memory.batch import Batch
from rlcore.memory.replay import Variables
from rlcore.ops import tf
from rlcore.ops.optimizers import State
from rlcore.policy.arrays import NUMPY, Arrays, NumpyRandom
from rlcore.policy.faults import first_fault
from rlcore.policy.modules import ForwardPass
from rlcore.progress import ENVIRONMENT_ERRORS, EPISODE_SUMS
from rlcore.training.build import Learner

_TRUNCATED = Batch._fields.index("truncated")


def _where(rows: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.where(rows.reshape(-1, *[1] * (old.ndim - 1)), new, old)


class HostDriver:
    """Trains on copies of a Gymnasium environment, in this process or in workers."""

    name = "host"
    most_rollouts = 1

    def __init__(self, learner: Learner, factory: EnvFactory, settings: Settings, writer: TraceWriter | None) -> None:
        interface, rollout_steps, seed = learner.algorithm.interface, settings.rollout_steps, settings.training.seed
        self.learner, self.interface, self.rollout_steps, self.seed = learner, interface, rollout_steps, seed
        self._updater = Updater(learner, seed)
        self.program = self._updater.program
        self._faults, self._abandoned = FaultReporter(rollout_steps, learner.count), False

        self._restarts, self._errors = factory.settings.on_error == "restart", 0
        in_order = factory.behavior.episodes == "by reset"

        def opening(played: np.ndarray) -> VectorEnv:
            build_seed, preprocessing = seeds.key(seed, seeds.Stream.BUILDING, "training"), learner.preprocessing
            pool = self._pool = make_vector_env(factory, interface, learner.count, build_seed)
            self._errors = 0
            if in_order:  # Training begins after the episodes that choose and score the policy.
                reserved = settings.evaluation.selection_episodes + settings.evaluation.episodes
                pool = InOrder(pool, learner.count, reserved, played)
            pool = RecordingVectorEnv(pool, writer) if writer else pool
            return pool if preprocessing.passes_through else PreprocessedVectorEnv(pool, preprocessing, learner.count)

        self._episodes = Episodes(opening, learner.count, learner.internals, seed, in_order)

    def initial_state(self) -> State:
        return {}

    def collect(self, params: Arrays, hyper: Arrays, done: int) -> tuple[Batch, np.ndarray]:
        """A rollout in NumPy, and the count, return and length summed over the episodes that ended in it."""
        count = self.learner.count
        random = NumpyRandom(seeds.generator(self.seed, seeds.Stream.ACTING, done))
        steps: list[tuple] = []
        sums = np.zeros(3)
        for time in range(self.rollout_steps):
            take = partial(self._step, params, hyper, random, sums, done * self.rollout_steps + time)
            step, failed = take(None)
            while failed:
                # The step before becomes its episode's last, cut short. A new episode's first takes this one's place.
                if steps:
                    steps[-1][_TRUNCATED][failed] = True
                again, rows = take(failed), np.isin(np.arange(count), failed)
                step, failed = tf.nest.map_structure(partial(_where, rows), again[0], step), again[1]
            steps.append(step)
        fields = [stack(field) if isinstance(field[0], dict) else np.array(field) for field in zip(*steps, strict=True)]
        rollout = Batch._make([*fields, np.ones((self.rollout_steps, count), np.float32), {}])
        return rollout._replace(reward=rollout.reward.astype(np.float32)), sums

    def _step(
        self, params: Arrays, hyper: Arrays, random: NumpyRandom, sums: np.ndarray, time: int, again: list[int] | None
    ) -> tuple[tuple, list[int]]:
        """A transition of every copy, or only of those that step `again`, and the copies whose step has failed."""
        episodes = self._episodes
        (states, masks), internals, age = episodes.seen, episodes.internals, episodes.length.copy()
        if fault := first_fault(states, masks):  # before a real environment gets an action made from it
            raise fault_error(fault, time)
        p = ForwardPass(NUMPY, params, (self.learner.count,), dict(internals), random=random)
        actions = self.learner.act(p, states, masks, hyper)
        values = self.interface.to_environment(NUMPY, actions)
        seen, *scalars, failed = episodes.step(values, p.internals, sums, again)
        transition = states, masks, internals, actions, *scalars, *seen, age
        return transition, np.flatnonzero(failed).tolist() if self._restarts else []

    def advance(self, state: State, memory: Variables, hyper: Table, done: int) -> tuple[State, Table]:
        self._settle()
        self._updater.mark()
        values = np.concatenate([hyper[name] for name in self.learner.hyper_names], dtype=np.float32)
        rollout, sums = self.collect(Downloaded(state), dict(zip(self.learner.hyper_names, values, strict=True)), done)
        faults = find_faults(NUMPY, self.learner.preprocessing.stored, rollout)
        self._faults.report({label: value[None] for label, value in faults.items()}, done)
        state, metrics = self._updater.learn(state, memory, rollout, values, done)
        metrics = {**metrics, **dict(zip(EPISODE_SUMS, sums[:, None], strict=True))}
        if self._restarts:
            before, self._errors = self._errors, self._pool.errors()
            metrics[ENVIRONMENT_ERRORS] = np.array([self._errors - before])
        return state, metrics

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

    def lend_envs(self) -> VectorEnv:
        self._abandoned = True
        return self._pool

    def undo(self) -> None:
        self._updater.undo()
        self._abandoned = True

    def close(self) -> None:
        self._episodes.pool.close()
