"""The loop of the host collector, which acts and steps all environment copies or some of them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from rlcore import seeds
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.episodes import EndedEpisode, Episodes
from rlcore.collectors.faults import fault_error
from rlcore.config import Settings
from rlcore.envs.vector import row_of, stack
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, tf
from rlcore.policy import NUMPY, Arrays, ForwardPass, NumpyRandom
from rlcore.policy.faults import first_fault

_TRUNCATED = Batch._fields.index("truncated")


class Steps(NamedTuple):
    """Some copies' share of a rollout."""

    batch: Batch
    ended: list[tuple[int, EndedEpisode]]
    """With the step at which each ended, in the order of steps and slots."""
    errors: list[int]
    """Each copy's errors so far. It is empty unless `on_error` is `restart`."""


def merged(parts: Sequence[Steps]) -> Steps:
    batch = tf.nest.map_structure(lambda *columns: np.concatenate(columns, 1), *(part.batch for part in parts))
    ended = _in_order([each for part in parts for each in part.ended])
    return Steps(batch, ended, [each for part in parts for each in part.errors])


def _in_order(ended: list[tuple[int, EndedEpisode]]) -> list[tuple[int, EndedEpisode]]:
    return sorted(ended, key=lambda each: (each[0], each[1].slot))


def _where(rows: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.where(rows.reshape(-1, *[1] * (old.ndim - 1)), new, old)


class Stepper:
    """Takes the copies of `episodes` through rollouts.

    If those are only some of the run's copies, the forward pass is padded to have a row for every copy. Each then gets
    the same random numbers and the same rounding as when all step together.
    """

    def __init__(
        self,
        behavior: BehaviorPolicy,
        settings: Settings,
        episodes: Episodes,
        failures: list[BaseException],
        threaded: bool = False,
    ) -> None:
        """`failures` is shared by all steppers of a run, and each stops once it holds an error."""
        self._behavior, self._settings, self.episodes, self._failures = behavior, settings, episodes, failures
        self._count, self._restarts = settings.count, settings.environment.on_error == "restart"
        self._has_costs = bool(settings.costs)
        padding = np.clip(np.arange(self._count) - episodes.slots[0], 0, len(episodes.slots) - 1)
        self._padding = padding if len(episodes.slots) < self._count else None
        self.thread = ThreadPoolExecutor(1, "rlcore-stepper") if threaded else None

    def take(self, params: Arrays, hyper: Hyperparameters, index: int) -> Steps:
        """The run's rollout number `index`."""
        try:
            return self._take(params, hyper, index)
        except BaseException as error:
            self._failures.append(error)
            raise

    def _take(self, params: Arrays, hyper: Hyperparameters, index: int) -> Steps:
        episodes, length = self.episodes, self._settings.rollout_steps
        generator = partial(seeds.generator, self._settings.training.seed, seeds.Stream.ACTING, index)
        random = NumpyRandom(generator())
        steps: list[tuple] = []
        ended: list[tuple[int, EndedEpisode]] = []
        episodes.ended.clear()
        for time in range(length):
            if self._failures:
                raise self._failures[0]
            take_step, attempts = partial(self._step, params, hyper, index * length + time), count()
            step, failed = take_step(random, None)
            while failed:
                # A copy that raised was rebuilt. Its episode is truncated at the previous step, and the first step
                # of its new episode replaces the failed one. That has random numbers which no other step depends on.
                if steps:
                    steps[-1][_TRUNCATED][failed] = True
                rows = np.isin(episodes.copies, failed)
                retried, failed = take_step(NumpyRandom(generator(time, next(attempts))), failed)
                step = tf.nest.map_structure(partial(_where, rows), retried, step)
            steps.append(step)
            if episodes.ended:
                ended += [(time, episode) for episode in episodes.ended]
                episodes.ended.clear()
        fields = [stack(field) if isinstance(field[0], dict) else np.array(field) for field in zip(*steps, strict=True)]
        extras = {"costs": np.array(fields.pop(), np.float32)} if self._has_costs else {}
        batch = Batch._make([*fields, np.ones((length, len(episodes.copies)), np.float32), extras])
        errors = episodes.envs.errors(episodes.slots) if self._restarts else []
        return Steps(batch._replace(reward=batch.reward.astype(np.float32)), _in_order(ended), errors)

    def _step(
        self, params: Arrays, hyper: Hyperparameters, time: int, random: NumpyRandom, retry: list[int] | None
    ) -> tuple[tuple, list[int]]:
        """Steps all copies, or those in `retry`. Gives a `Batch`'s fields and any costs, and the copies that raised."""
        episodes = self.episodes
        (states, masks), internals, age = episodes.observations, episodes.internals, episodes.length.copy()
        if fault := first_fault(states, masks):  # so that no environment gets an action computed from NaN
            raise fault_error(fault._replace(row=episodes.slots[fault.row]), time)
        actions, next_internals = self._act(params, hyper, random, states, masks, internals)
        env_actions = self._behavior.interface.to_environment(NUMPY, actions)
        after, reward, terminated, truncated, failed, costs = episodes.step(env_actions, next_internals, retry)
        transition = states, masks, internals, actions, reward, terminated, truncated, after.states, after.masks, age
        raised = np.flatnonzero(failed).tolist() if self._restarts else []
        return (*transition, costs) if self._has_costs else transition, raised

    def _act(
        self, params: Arrays, hyper: Hyperparameters, random: NumpyRandom, *inputs: Arrays
    ) -> tuple[Arrays, dict[str, np.ndarray]]:
        """The actions and the next internals, for states, masks and internals."""
        padding, slots = self._padding, self.episodes.slots
        states, masks, internals = inputs if padding is None else (row_of(each, padding) for each in inputs)
        fwd = ForwardPass(NUMPY, params, (self._count,), dict(internals), random=random)
        actions = self._behavior.act(fwd, states, masks, hyper)
        return (actions, fwd.internals) if padding is None else (row_of(actions, slots), row_of(fwd.internals, slots))

    def close(self) -> None:
        """Wait for the rollouts that the thread has been given, and end it."""
        if self.thread:
            self.thread.shutdown()
