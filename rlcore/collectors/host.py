"""The host collector: steps any Gymnasium environment, and acts in NumPy."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.collectors.base import Collector, NumpyParams, Rollout
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.episodes import Episodes
from rlcore.collectors.faults import FaultReporter, find_faults
from rlcore.collectors.multipliers import Multipliers
from rlcore.collectors.recorder import RecordingVectorEnv, TraceWriter
from rlcore.collectors.stepping import Stepper, Steps, merged
from rlcore.config import Settings
from rlcore.envs import EnvFactory, make_vector_env
from rlcore.envs.info import MetricNames
from rlcore.envs.probe import for_long_run
from rlcore.envs.vector import Columns, Observations, SequentialEpisodes, StepResult, VectorEnv, VectorEnvWrapper
from rlcore.envs.workers import SubprocessVectorEnv
from rlcore.errors import TrainingError
from rlcore.ops import Hyperparameters, State
from rlcore.policy import NUMPY, Arrays
from rlcore.policy.arrays import prefixed, under
from rlcore.policy.preprocessing import Preprocessing
from rlcore.progress import ENVIRONMENT_ERRORS, EPISODE_SUMS, INFO_COUNTS, INFO_SUMS

_MOST_INDEPENDENT_COPIES = 64
"""Each thread's forward pass has a row for every copy. With more copies, that would cost more than waiting does."""

logger = logging.getLogger("rlcore")


class HostCollector(Collector):
    """Runs `environment.count` copies, in this process or in workers.

    They step in lockstep, unless they are slow and in workers. Then each worker's copies go through a rollout at their
    own pace, driven by a thread. The transitions are the same either way.
    """

    def __init__(
        self, behavior: BehaviorPolicy, factory: EnvFactory, settings: Settings, writer: TraceWriter | None
    ) -> None:
        count, seed, preprocessing = settings.count, settings.training.seed, behavior.preprocessing
        self._behavior, self._settings = behavior, settings
        self._multipliers = Multipliers(settings) if settings.costs else None
        factory = for_long_run(factory, behavior.interface, count, settings.training.steps)
        factory = replace(factory, costs=settings.costs)
        self._faults, self._needs_reset = FaultReporter(settings.rollout_steps, count), False
        self._metric_names, self._is_released = MetricNames(factory.reductions), False
        in_order = factory.behavior.episodes == "by reset"
        is_slow = factory.behavior.step_time.is_slow and count <= _MOST_INDEPENDENT_COPIES
        self._may_use_threads = is_slow and not writer and _acts_on_each_row(behavior)
        self._steppers: list[Stepper] = []
        """Made for the next rollout. With threads, they hold the running episodes until `_join`."""
        self._failures: list[BaseException] = []

        def make_envs(played: np.ndarray) -> VectorEnv:
            build_seed = seeds.key(seed, seeds.Stream.BUILDING, "training")
            envs = self._unwrapped = make_vector_env(factory, behavior.interface, count, build_seed)
            self._errors = np.zeros(count, int)
            if in_order:  # The first episodes are reserved for choosing and scoring the policy.
                reserved = settings.evaluation.selection_episodes + settings.evaluation.episodes
                envs = SequentialEpisodes(envs, count, reserved, played)
            envs = RecordingVectorEnv(envs, writer) if writer else envs
            return envs if preprocessing.passes_through else PreprocessedVectorEnv(envs, preprocessing, count)

        self._episodes = Episodes(make_envs, count, behavior.internals, seed, in_order)

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        return self.start(state, hyper, index)()

    def start(self, state: State, hyper: Hyperparameters, index: int) -> Callable[[], Rollout]:
        """Begin a rollout after those already begun. Returns what waits for it, to be called once and in that order."""
        if isinstance(envs := self._unwrapped, SubprocessVectorEnv) and envs.is_outdated and not self._is_released:
            logger.warning(
                "The environment's workers have failed, or your program has changed a variable that they cannot see. "
                "Its copies are built again, and start new episodes."
            )
            self.release_envs()
        self._reopen_if_released()
        if self._needs_reset:
            self._join()
            self._episodes.restart(self._episodes.copies)
            self._needs_reset = False
        self._steppers = self._steppers or self._split()
        params = NumpyParams(state)
        if not self._steppers[0].thread:
            steps = self._steppers[0].take(params, hyper, index)
            return lambda: self._finish(steps, hyper, index)
        futures = [each.thread.submit(each.take, params, hyper, index) for each in self._steppers if each.thread]

        def finish() -> Rollout:
            self._wait_for(futures)
            return self._finish(merged([future.result() for future in futures]), hyper, index)

        return finish

    def _split(self) -> list[Stepper]:
        envs, self._failures = self._unwrapped, []
        if self._may_use_threads and isinstance(envs, SubprocessVectorEnv) and envs.slots_by_worker:
            parts = map(self._episodes.part, envs.slots_by_worker)
            return [Stepper(self._behavior, self._settings, part, self._failures, threaded=True) for part in parts]
        return [Stepper(self._behavior, self._settings, self._episodes, self._failures)]

    def _join(self) -> None:
        """Wait for the threads, and bring `_episodes` up to date."""
        threaded, self._steppers = [each for each in self._steppers if each.thread], []
        for each in threaded:
            each.close()
        if threaded:
            self._episodes.join([each.episodes for each in threaded])

    def wait(self) -> None:
        self._wait_for([each.thread.submit(int) for each in self._steppers if each.thread])

    def _wait_for(self, futures: Sequence[Future[Any]]) -> None:
        try:
            wait(futures)
        except KeyboardInterrupt:  # A simulator may hang, and its thread would keep Python from exiting.
            self.close()
            raise

    def _finish(self, steps: Steps, hyper: Hyperparameters, index: int) -> Rollout:
        batch, ended = steps.batch, [episode for _, episode in steps.ended]
        faults = find_faults(NUMPY, self._behavior.preprocessing.stored, batch)
        self._faults.check({label: value[None] for label, value in faults.items()}, index)
        sums = np.array([[len(ended)], [sum(x.total for x in ended)], [sum(x.length for x in ended)]], float)
        metrics = dict(zip(EPISODE_SUMS, sums, strict=True))
        if self._multipliers:
            epsilon = float(hyper.get("exploration", 0))
            batch.extras["multipliers"] = self._multipliers.update(batch, [x.metrics for x in ended], epsilon)
        for episode in ended:
            for name, value in self._metric_names.select(episode.metrics).items():
                for key, amount in (INFO_SUMS + name, value), (INFO_COUNTS + name, 1):
                    metrics[key] = np.array([(metrics[key].item() if key in metrics else 0) + amount])
        if steps.errors:
            before, self._errors = self._errors, np.array(steps.errors)
            metrics[ENVIRONMENT_ERRORS] = np.array([np.maximum(self._errors - before, 0).sum()])
        return Rollout(batch, batch.valid.size, metrics, {})

    def state_dict(self) -> dict[str, np.ndarray]:
        self._join()
        multipliers = prefixed(multipliers=deepcopy(self._multipliers.arrays) if self._multipliers else {})
        return self._episodes.state_dict() | multipliers | {"abandoned": np.array(self._needs_reset)}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._needs_reset = bool(arrays["abandoned"])
        if self._multipliers:
            self._multipliers.arrays |= deepcopy(under("multipliers/", arrays))
        if self._needs_reset:
            self._episodes.number = arrays["number"].copy()
        else:
            self._episodes.load_state_dict(arrays)

    def lend_envs(self) -> VectorEnv:
        """The training copies, for an evaluation that cannot build its own. The next rollout starts new episodes."""
        self._join()
        self._reopen_if_released()
        self._needs_reset = True
        return self._unwrapped

    def release_envs(self) -> None:
        """Close the training copies, so that an environment of which only one copy can exist may be built with other
        arguments. The next rollout builds them again."""
        self._join()
        self._needs_reset = self._is_released = True
        self._episodes.envs.close()

    def _reopen_if_released(self) -> None:
        if self._is_released:
            self._episodes.reopen(self._episodes.number + 1)
            self._is_released = False

    def discard_rollout(self) -> None:
        self._failures.append(TrainingError("The rollout was abandoned."))
        self._needs_reset = True

    def close(self) -> None:
        self._failures.append(TrainingError("The environments were closed."))
        self._episodes.envs.close()
        self._join()


def _acts_on_each_row(behavior: BehaviorPolicy) -> bool:
    """Whether a copy's action is sure not to depend on the other copies, and is cheap to compute for all of them."""
    settings, actor = behavior.algorithm.settings, behavior.algorithm.actor
    return not (settings.code or actor.convolves or actor.definition["network"].get("keras"))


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
