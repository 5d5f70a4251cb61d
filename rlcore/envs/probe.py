"""Finds an environment's `Behavior`: whether seeds reproduce its episodes, and whether its copies interfere.

The probe plays the same random actions several times and compares the results. That takes about 250 steps.
"""

import itertools
import math
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import psutil

from rlcore import seeds
from rlcore.backend.processes import usable_cores
from rlcore.envs.behavior import Behavior, Copies, Episodes, StepTime
from rlcore.envs.file_access import OpenedFiles, recording_files
from rlcore.envs.loading import EnvFactory
from rlcore.envs.variables import Variables
from rlcore.envs.vector import IN_RESET, Columns, Observations, SyncVectorEnv, VectorEnv
from rlcore.envs.workers import STARTUP_SECONDS, SubprocessVectorEnv
from rlcore.errors import InputError, RlcoreError, TrainingError
from rlcore.policy import NUMPY, Interface, NumpyRandom
from rlcore.policy.distributions import Uniform
from rlcore.policy.faults import first_fault

_STEPS, _EPISODES = 32, 8
"""A trajectory ends when it reaches either limit."""
_ATTEMPTS = 3
_SEED, _OTHER_SEED = 1, 2
_CORRELATION_STAGES = (48, 0.02), (144, 1e-6)
"""For each stage of the test of noisy copies: the total number of samples, and the significance level."""
_SECONDS_PER_STAGE = 10.0
_MIN_BUILD_TIMEOUT = 20.0
_LONG_RUN_SECONDS = 12.0

Trajectory = list[bytes]
"""The observations, masks and rewards of a few episodes, as bytes so that they compare exactly."""
_Timestep = tuple[Observations, Any, bool]
"""The observation, the reward or None after a reset, and whether the episode is over."""


@dataclass
class ProbeResult:
    behavior: Behavior = field(default_factory=Behavior)
    states: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """Samples of the float states, in float64."""
    while_building: OpenedFiles = field(default_factory=OpenedFiles)
    while_playing: OpenedFiles = field(default_factory=OpenedFiles)
    step_times: list[tuple[float, float]] = field(default_factory=list)
    """The seconds and the CPU seconds of each step in this process."""


def random_actions(interface: Interface, masks: Columns, rng: np.random.Generator) -> Columns:
    """One row of uniformly random actions that obey the masks, in the environment's units."""
    actions = {
        name: Uniform(NUMPY, spec, (1,), masks.get(name)).sample(NumpyRandom(rng))
        for name, spec in interface.actions.items()
    }
    return interface.to_environment(NUMPY, actions)


def probe(
    factory: EnvFactory,
    interface: Interface,
    may_block: bool = False,
    states_only: bool = False,
    extend_timeout: Callable[[float], None] = lambda seconds: None,
) -> ProbeResult:
    """Probe an environment. One that keeps raising errors counts as noisy, and the run itself reports the error.

    With `may_block`, a second copy is first tried in a subprocess, in case building it hangs. With `states_only`, the
    probe only samples states. In a worker, `extend_timeout` tells the parent how long the next operation may take.
    """
    factory, result = _failing(factory), ProbeResult()
    for attempt in range(_ATTEMPTS):
        with suppress(TrainingError), recording_files(result.while_playing), ExitStack() as cleanup:
            prober = _Prober(factory, interface, result, cleanup, extend_timeout, attempt)
            if states_only:
                prober.trajectory(prober.build(), _SEED, keep_states=True)
            else:
                result.behavior = prober.behavior(may_block)
            break
    else:
        result.behavior = Behavior("noisy", can_reset_twice=False)
    may_move = not (may_block or states_only) and _may_move(factory, result)
    result.behavior = replace(result.behavior, step_time=StepTime.of(result.step_times), may_move=may_move)
    if may_move and result.behavior.step_time.is_slow:
        result.behavior = _try_worker(factory, interface, result.behavior, attempt)
    return result


def _may_move(factory: EnvFactory, result: ProbeResult) -> bool:
    """Copies that write files stay in this process. Stepping at the same time, they might overwrite each other's."""
    found, writes = result.behavior, result.while_building.written or result.while_playing.written
    is_free = factory.settings.workers is None and not factory.is_instance and found.copies == "independent"
    can_start = not multiprocessing.current_process().daemon  # A process of a `Pool` cannot.
    return is_free and can_start and found.is_reproducible and not writes


def _try_worker(factory: EnvFactory, interface: Interface, found: Behavior, attempt: int = 0) -> Behavior:
    with suppress(RlcoreError, OSError, psutil.Error), ExitStack() as cleanup:
        prober = _Prober(_failing(factory), interface, ProbeResult(), cleanup, lambda seconds: None, attempt)
        return prober.with_worker_tested(found)
    return found


def _failing(factory: EnvFactory) -> EnvFactory:
    return replace(factory, settings=factory.settings.model_copy(update={"on_error": "fail"}))


def is_long_run(found: Behavior, count: int, steps: int) -> bool:
    """Whether copies that are not slow should use the other cores too, as so many `steps` repay starting workers."""
    is_long = steps * found.step_time.cpu_seconds >= _LONG_RUN_SECONDS and found.step_time.shares(count) > 1
    return found.may_move and not found.step_time.is_slow and is_long and usable_cores() > 1


def for_long_run(factory: EnvFactory, interface: Interface, count: int, steps: int) -> EnvFactory:
    """The factory, with a worker tried if it `is_long_run`."""
    if not is_long_run(factory.behavior, count, steps):
        return factory
    return factory.with_behavior(_try_worker(factory, interface, factory.behavior))


def shares_data(training: EnvFactory, other: EnvFactory, interface: Interface, other_interface: Interface) -> bool:
    """Whether two environments with different arguments may get each other's data if they are in one process.

    That happens if the constructor keeps its data in a global or class variable. Either the later constructor replaces
    it, or it finds the earlier one's and loads nothing. Noisy environments cannot be tested, so it is assumed of them.
    """
    if training.behavior.copies == "one per process" or "noisy" in (
        training.behavior.episodes,
        other.behavior.episodes,
    ):
        return training.behavior.copies != "only one"
    with suppress(TrainingError), ExitStack() as cleanup:
        ours = _Prober(training, interface, ProbeResult(), cleanup, lambda seconds: None, 0)
        theirs = replace(ours, factory=other, interface=other_interface)
        alone = ours.trajectory(first := ours.build(), _SEED)
        _close(first)
        beside = None if training.behavior.copies == "only one" else ours.build()
        second = theirs.build()
        if beside and ours.trajectory(beside, _SEED) != alone:
            return True
        if theirs.trajectory(second, _SEED) != alone:
            return False
        _close(second)
        fresh = SubprocessVectorEnv(other, other_interface, 1, 0, 1, float64=True)
        cleanup.callback(fresh.close)
        return theirs.trajectory(fresh, _SEED) != alone
    return True


@dataclass(frozen=True)
class _Prober:
    """One attempt at the probe. Each copy that it builds is a vector env with a single slot."""

    factory: EnvFactory
    interface: Interface
    result: ProbeResult
    cleanup: ExitStack
    extend_timeout: Callable[[float], None]
    attempt: int

    def behavior(self, may_block: bool) -> Behavior:
        """Test one copy alone, then two in this process, and if those interfere, two in separate processes."""
        first, build_timeout = self._timed_build()
        alone, again = self.trajectory(first, _SEED, keep_states=True), self.trajectory(first, _SEED)
        third = self._after_extra_reset(first)  # A short cycle of episodes could make the first two equal.
        reproducible = alone == again and third in (alone, None)
        seed_matters = self.trajectory(first, _OTHER_SEED, keep_states=True) != alone
        episodes: Episodes = "noisy" if not reproducible else "seeded" if seed_matters else "fixed"
        found = Behavior(episodes, draws=_uses_randomness(first), can_reset_twice=third is not None)
        if self.factory.is_instance:
            return found

        is_blocked = may_block and self._fails_in_subprocess(build_timeout)
        # Building it with another seed reveals a constructor that draws random numbers.
        if second := None if is_blocked else self._second_copy(first, seed=int(reproducible)):
            if reproducible:
                found, interfere = self._test_reproducible_pair(found, first, second, alone)
            else:
                found, interfere = self._test_irreproducible_pair(found, first, second, [alone, again])
            if not interfere:
                return found
            _close(second)
        _close(first)
        if not (second or reproducible):
            found = self._test_with_fresh_copy(found, [alone, again])
        return replace(found, copies=self._test_across_processes(found, alone, build_timeout))

    def with_worker_tested(self, found: Behavior) -> Behavior:
        """Adds `worker_bytes` and `variables` if a copy in a worker is no different from one in this process.

        The two step at the same time, which reveals a simulator or a file that they share within a step.
        """
        here, timeout = self._timed_build()
        variables = Variables(here.code(0), here.variables([0])[0])
        expected = self.trajectory(here, _SEED), self.trajectory(here, _OTHER_SEED)
        if variables.changed():  # The user's program may want to read what the copies put there.
            return found
        there = SubprocessVectorEnv(
            self.factory, self.interface, 1, 0, 1, float64=True, startup_seconds=timeout, read_only=True
        )
        self.cleanup.callback(there.close)
        if not variables.values.items() <= there.variables([0])[0].items():
            return found
        with ThreadPoolExecutor(1) as thread:
            theirs, ours = thread.submit(self.trajectory, there, _SEED), self.trajectory(here, _OTHER_SEED)
        is_same = (theirs.result(), ours) == expected
        return replace(found, worker_bytes=there.resident_bytes, variables=variables) if is_same else found

    def _second_copy(self, first: SyncVectorEnv, seed: int) -> SyncVectorEnv | None:
        """None if no separate copy can be built while the first exists."""
        try:
            second = self.build(seed)
        except InputError:
            return None
        return None if second.copies[0].env.unwrapped is first.copies[0].env.unwrapped else second

    def _test_reproducible_pair(
        self, found: Behavior, first: SyncVectorEnv, second: SyncVectorEnv, alone: Trajectory
    ) -> tuple[Behavior, bool]:
        """The refined behaviour, and whether the copies interfere: does one's trajectory change if both step?"""
        try:
            if (interleaved := self.trajectory(first, _SEED, second)) != alone:
                if self.trajectory(first, _SEED, second) == interleaved:
                    return found, True
                found = replace(found, episodes="noisy")  # The earlier trajectories were equal only by chance.
                return found, self._noisy_copies_interfere(first, second)
            differ = self.trajectory(second, _SEED) != alone
            _close(second)
            start = self.trajectory(first, _SEED, steps=1)  # This raises if closing has ended a shared simulator.
            if start != alone[: len(start)]:  # Two alternating data sets show only after an odd number of resets.
                return replace(found, episodes="noisy"), False
            return replace(found, copies_differ=differ), False
        except TrainingError:
            return found, self._error_recurs(first, second)

    def _test_irreproducible_pair(
        self, found: Behavior, first: SyncVectorEnv, second: SyncVectorEnv, expected: list[Trajectory]
    ) -> tuple[Behavior, bool]:
        """The same for an environment that gave two episodes for one seed. It is noisy, or plays a fixed sequence."""
        try:
            if self.trajectory(second, _SEED, first) == expected[0] and self.trajectory(second, _SEED) == expected[1]:
                return self._classify_sequence(found, expected[0]), False
            interfere = self._noisy_copies_interfere(first, second)
        except TrainingError:
            interfere = self._error_recurs(first, second)
        _close(first, second)
        found = self._test_with_fresh_copy(found, expected)
        return found, interfere or found.episodes != "noisy"

    def _test_with_fresh_copy(self, found: Behavior, expected: list[Trajectory]) -> Behavior:
        """If a new copy on its own repeats the first one's trajectories, episodes are a sequence and not noisy."""
        fresh = self.build()
        is_same = all(self.trajectory(fresh, _SEED) == trajectory for trajectory in expected)
        _close(fresh)
        return self._classify_sequence(found, expected[0]) if is_same else found

    def _classify_sequence(self, found: Behavior, alone: Trajectory) -> Behavior:
        """Find out whether resets or steps advance the sequence of episodes, by giving a new copy an extra reset."""
        if not found.can_reset_twice:
            return replace(found, episodes="by step")
        fresh = self.build()
        self._reset(fresh, _SEED)
        by_reset = self.trajectory(fresh, _SEED) != alone
        _close(fresh)
        return replace(found, episodes="by reset" if by_reset else "by step")

    def _error_recurs(self, first: SyncVectorEnv, second: SyncVectorEnv) -> bool:
        """True if a new pair of copies fails too. Otherwise the error was chance, and the probe starts over."""
        _close(first, second)
        first, second = self.build(), self.build()
        try:
            self.trajectory(first, _SEED, second)
            _close(second)
            self.trajectory(first, _SEED, steps=1)
        except TrainingError:
            return True
        finally:
            _close(first, second)
        raise TrainingError("The environment has failed by chance.")

    def _test_across_processes(self, found: Behavior, alone: Trajectory, build_timeout: float) -> Copies:
        """Copies that share a file, a port or a licence interfere even in separate processes."""
        first = self.build()
        if found.is_reproducible:
            alone = self.trajectory(first, _SEED)  # This copy's constructor may have drawn other random numbers.
        try:
            other = self._build_in_subprocess(build_timeout)
            if found.episodes == "noisy":
                interfere = self._noisy_copies_interfere(first, other)
            else:
                interfere = self.trajectory(first, _SEED, other) != alone
        except RlcoreError:
            interfere = True
        return "only one" if interfere else "one per process"

    def _fails_in_subprocess(self, build_timeout: float) -> bool:
        """An environment that cannot be pickled cannot be tried there, and is assumed to work."""
        try:
            self._build_in_subprocess(build_timeout).close()
        except RlcoreError as error:
            return "cannot be sent to workers" not in str(error)
        return False

    def _noisy_copies_interfere(self, first: VectorEnv, second: VectorEnv) -> bool:
        """Whether the first copy's next observation is correlated with the state that the second has just reached.

        Most environments pass the first stage of the test. Only a suspicious one plays the longer second stage.
        """
        pairs: list[tuple[np.ndarray, np.ndarray]] = []
        own, is_over = self._play(first, _SEED), True
        for samples, level in _CORRELATION_STAGES:
            deadline = time.monotonic() + _SECONDS_PER_STAGE
            while len(pairs) < samples and time.monotonic() < deadline:
                if is_over:  # Reset before the other copy plays, or the reset would erase its effect.
                    next(own)
                other = self._play(second, _OTHER_SEED + len(pairs))
                theirs, ours = [next(other) for _ in range(3)][-1], next(own)
                pairs.append((_numbers(theirs), _numbers(ours)))
                is_over = ours[2]
            if not _correlated(pairs, level):
                return False
        return True

    def build(self, seed: int = 0) -> SyncVectorEnv:
        self.extend_timeout(max(STARTUP_SECONDS, self.factory.settings.worker_timeout))
        env = SyncVectorEnv(self.factory, self.interface, 1, seed, float64=True)
        self.result.while_building.add(env.copies[0].build_files)
        self.cleanup.callback(_close, env)
        return env

    def _timed_build(self) -> tuple[SyncVectorEnv, float]:
        """A copy, and how long building another in a subprocess may take."""
        started = time.monotonic()
        return self.build(), max(_MIN_BUILD_TIMEOUT, 10 * (time.monotonic() - started))

    def _build_in_subprocess(self, timeout: float) -> VectorEnv:
        self.extend_timeout(STARTUP_SECONDS + timeout)
        env = SubprocessVectorEnv(self.factory, self.interface, 1, 0, 1, float64=True, startup_seconds=timeout)
        self.cleanup.callback(env.close)
        self._reset(env, _OTHER_SEED)
        return env

    def _after_extra_reset(self, env: VectorEnv) -> Trajectory | None:
        """None if two resets in a row fail, as when `reset` writes a report on the previous episode."""
        observations = self._reset(env, _SEED)
        try:
            return self.trajectory(env, _SEED)
        except TrainingError as error:
            if IN_RESET not in str(error):
                raise
        env.step([0], random_actions(self.interface, observations.masks, np.random.default_rng(0)))
        return None

    def _reset(self, env: VectorEnv, seed: int, episode: int = 0) -> Observations:
        """The seeds come from the selection stream, so the probe never plays a training or scoring episode."""
        key = seeds.key(seed, seeds.Stream.PROBE)
        return env.reset([0], [seeds.episode_seed(key, seeds.Stream.SELECTION_EPISODES, self.attempt, episode)])

    def _play(self, env: VectorEnv, seed: int, action_seed: int | None = None) -> Iterator[_Timestep]:
        """Play random actions without end, and yield after each reset and each step."""
        rng = seeds.generator(seed if action_seed is None else action_seed, seeds.Stream.PROBE, self.attempt)
        for episode in itertools.count():
            self.extend_timeout(self.factory.settings.worker_timeout)
            observations = self._reset(env, seed, episode)
            yield observations, None, (is_over := bool(first_fault(*observations)))
            while not is_over:
                self.extend_timeout(self.factory.settings.worker_timeout)
                actions = random_actions(self.interface, observations.masks, rng)
                started, cpu_started = time.perf_counter(), time.process_time()
                observations, reward, terminated, truncated, *_ = env.step([0], actions)
                if isinstance(env, SyncVectorEnv):
                    self.result.step_times.append((time.perf_counter() - started, time.process_time() - cpu_started))
                is_over = bool(terminated[0] or truncated[0] or first_fault(*observations))
                yield observations, reward, is_over

    def trajectory(
        self, env: VectorEnv, seed: int, other: VectorEnv | None = None, keep_states: bool = False, steps: int = _STEPS
    ) -> Trajectory:
        """Play the same actions whatever the `seed`. An `other` copy plays other episodes, in alternating steps."""
        trajectory: Trajectory = []
        other_steps, episodes = self._play(other, _OTHER_SEED) if other else itertools.repeat(None), 0
        for (states, masks), reward, is_over in self._play(env, seed, _SEED):
            trajectory += [value.tobytes() for value in (*states.values(), *masks.values(), np.array(reward, float))]
            for name, value in states.items() if keep_states else ():
                if value.dtype == np.float64:
                    self.result.states.setdefault(name, []).append(value[0])
            steps, episodes = steps - (reward is not None), episodes + is_over
            if not steps or episodes == _EPISODES:
                break
            next(other_steps)
        return trajectory


def _close(*envs: SyncVectorEnv) -> None:
    for env in envs:
        env.close(quietly=True)


def _numbers(timestep: _Timestep) -> np.ndarray:
    """Up to a thousand of the numbers in an observation, and the reward."""
    observations, reward, _ = timestep
    values = np.concatenate([value.ravel() for value in observations.states.values()], dtype=float)
    return np.append(values[:: 1 + len(values) // 1000], 0 if reward is None else reward)


def _correlated(pairs: list[tuple[np.ndarray, np.ndarray]], level: float) -> bool:
    """Whether any element's successive differences in the two copies have a Spearman correlation at this `level`."""
    if len(pairs) <= 10:
        return False
    changes = [np.diff([pair[side] for pair in pairs], axis=0) for side in (0, 1)]
    count = len(pairs) - 1
    varied = [(np.diff(np.sort(x, 0), axis=0) != 0).sum(0) >= count // 4 for x in changes]
    if not (usable := varied[0] & varied[1]).any():
        return False
    ranks = [x[:, usable].argsort(0).argsort(0) - (count - 1) / 2 for x in changes]
    correlation = (ranks[0] * ranks[1]).sum(0) / (ranks[0] ** 2).sum(0)
    # Fisher's z-test with a Bonferroni correction. Consecutive differences overlap, which makes the variance 1.5-fold.
    quantile = -NormalDist().inv_cdf(level / usable.sum())
    return bool(correlation.max() > math.tanh(quantile * math.sqrt(1.5 / (count - 3))))


def _uses_randomness(env: SyncVectorEnv) -> bool:
    """Whether the environment has used a global generator, or drawn from a generator of its own after seeding it."""
    copy = env.copies[0]
    for value in vars(copy.env.unwrapped).values():
        if isinstance(value, np.random.Generator):
            bits = value.bit_generator
            if str(bits.state) != str(type(bits)(bits.seed_seq).state):  # type: ignore[arg-type]
                return True
        elif isinstance(value, np.random.RandomState | random.Random):
            return True
    return copy.sandbox.has_drawn
