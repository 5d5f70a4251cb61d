"""The host collector: steps any Gymnasium environment, and acts in NumPy."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from rlcore import seeds
from rlcore.collectors.base import Collector, NumpyParams, Rollout
from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.collectors.episodes import Episodes
from rlcore.collectors.faults import FaultReporter, fault_error, find_faults
from rlcore.collectors.multipliers import Multipliers
from rlcore.collectors.recorder import RecordingVectorEnv, TraceWriter
from rlcore.config import Settings
from rlcore.envs import EnvFactory, make_vector_env
from rlcore.envs.info import MetricNames
from rlcore.envs.vector import Columns, Observations, SequentialEpisodes, StepResult, VectorEnv, VectorEnvWrapper, stack
from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, State, tf
from rlcore.policy import NUMPY, Arrays, ForwardPass, NumpyRandom
from rlcore.policy.arrays import prefixed, under
from rlcore.policy.faults import first_fault
from rlcore.policy.preprocessing import Preprocessing
from rlcore.progress import ENVIRONMENT_ERRORS, EPISODE_SUMS, INFO_COUNTS, INFO_SUMS

_TRUNCATED = Batch._fields.index("truncated")


def _where(rows: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.where(rows.reshape(-1, *[1] * (old.ndim - 1)), new, old)


class HostCollector(Collector):
    """Runs `environment.count` copies, in this process or in workers."""

    def __init__(
        self, behavior: BehaviorPolicy, factory: EnvFactory, settings: Settings, writer: TraceWriter | None
    ) -> None:
        count, seed, preprocessing = settings.count, settings.training.seed, behavior.preprocessing
        self._behavior, self._count, self._rollout_steps, self._seed = behavior, count, settings.rollout_steps, seed
        self._multipliers = Multipliers(settings) if settings.costs else None
        factory = replace(factory, costs=settings.costs)
        self._faults, self._needs_reset = FaultReporter(settings.rollout_steps, count), False
        self._restarts, self._errors = factory.settings.on_error == "restart", 0
        self._metric_names, self._is_released = MetricNames(factory.reductions), False
        in_order = factory.behavior.episodes == "by reset"

        def make_envs(played: np.ndarray) -> VectorEnv:
            build_seed = seeds.key(seed, seeds.Stream.BUILDING, "training")
            envs = self._unwrapped = make_vector_env(factory, behavior.interface, count, build_seed)
            self._errors = 0
            if in_order:  # The first episodes are reserved for choosing and scoring the policy.
                reserved = settings.evaluation.selection_episodes + settings.evaluation.episodes
                envs = SequentialEpisodes(envs, count, reserved, played)
            envs = RecordingVectorEnv(envs, writer) if writer else envs
            return envs if preprocessing.passes_through else PreprocessedVectorEnv(envs, preprocessing, count)

        self._episodes = Episodes(make_envs, count, behavior.internals, seed, in_order)

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        self._reopen_if_released()
        self._episodes.ended_metrics.clear()
        if self._needs_reset:
            self._episodes.restart(self._episodes.copies)
            self._needs_reset = False
        params, random = NumpyParams(state), NumpyRandom(seeds.generator(self._seed, seeds.Stream.ACTING, index))
        steps: list[tuple] = []
        sums = np.zeros(len(EPISODE_SUMS))
        for time in range(self._rollout_steps):
            take_step = partial(self._step, params, hyper, random, sums, index * self._rollout_steps + time)
            step, failed = take_step(None)
            while failed:
                # A copy that raised was rebuilt. Its episode is truncated at the previous step, and the first step
                # of its new episode replaces the failed one.
                if steps:
                    steps[-1][_TRUNCATED][failed] = True
                rows = np.isin(np.arange(self._count), failed)
                retried, failed = take_step(failed)
                step = tf.nest.map_structure(partial(_where, rows), retried, step)
            steps.append(step)
        fields = [stack(field) if isinstance(field[0], dict) else np.array(field) for field in zip(*steps, strict=True)]
        extras = {"costs": np.array(fields.pop(), np.float32)} if self._multipliers else {}
        batch = Batch._make([*fields, np.ones((self._rollout_steps, self._count), np.float32), extras])
        batch = batch._replace(reward=batch.reward.astype(np.float32))

        faults = find_faults(NUMPY, self._behavior.preprocessing.stored, batch)
        self._faults.check({label: value[None] for label, value in faults.items()}, index)
        metrics = dict(zip(EPISODE_SUMS, sums[:, None], strict=True))
        if self._multipliers:
            ended, epsilon = self._episodes.ended_metrics, float(hyper.get("exploration", 0))
            batch.extras["multipliers"] = self._multipliers.update(batch, ended, epsilon)
        for episode in self._episodes.ended_metrics:
            for name, value in self._metric_names.select(episode).items():
                for key, amount in (INFO_SUMS + name, value), (INFO_COUNTS + name, 1):
                    metrics[key] = np.array([(metrics[key].item() if key in metrics else 0) + amount])
        if self._restarts:
            before, self._errors = self._errors, self._unwrapped.errors()
            metrics[ENVIRONMENT_ERRORS] = np.array([self._errors - before])
        return Rollout(batch, self._rollout_steps * self._count, metrics, {})

    def _step(
        self,
        params: Arrays,
        hyper: Hyperparameters,
        random: NumpyRandom,
        sums: np.ndarray,
        time: int,
        retry: list[int] | None,
    ) -> tuple[tuple, list[int]]:
        """Steps all copies, or those in `retry`. Gives a `Batch`'s fields and any costs, and the copies that raised."""
        episodes = self._episodes
        (states, masks), internals, age = episodes.observations, episodes.internals, episodes.length.copy()
        if fault := first_fault(states, masks):  # so that no environment gets an action computed from NaN
            raise fault_error(fault, time)
        fwd = ForwardPass(NUMPY, params, (self._count,), dict(internals), random=random)
        actions = self._behavior.act(fwd, states, masks, hyper)
        env_actions = self._behavior.interface.to_environment(NUMPY, actions)
        after, reward, terminated, truncated, failed, costs = episodes.step(env_actions, fwd.internals, sums, retry)
        transition = states, masks, internals, actions, reward, terminated, truncated, after.states, after.masks, age
        return (*transition, costs) if self._multipliers else transition, np.flatnonzero(
            failed
        ).tolist() if self._restarts else []

    def state_dict(self) -> dict[str, np.ndarray]:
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
        self._reopen_if_released()
        self._needs_reset = True
        return self._unwrapped

    def release_envs(self) -> None:
        """Close the training copies, so that an environment of which only one copy can exist may be built with other
        arguments. The next rollout builds them again."""
        self._needs_reset = self._is_released = True
        self._episodes.envs.close()

    def _reopen_if_released(self) -> None:
        if self._is_released:
            self._episodes.reopen(self._episodes.number + 1)
            self._is_released = False

    def discard_rollout(self) -> None:
        self._needs_reset = True

    def close(self) -> None:
        self._episodes.envs.close()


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
