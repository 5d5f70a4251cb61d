"""Finds out how an environment behaves: on a second reset, under two seeds, and alone and beside another copy.

It plays the same random actions several times over, and compares what comes back. That takes about 250 steps.
"""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.envs.behavior import Behavior
from rlcore.envs.file_access import Accesses, noting_files
from rlcore.envs.loading import EnvFactory
from rlcore.envs.vector import IN_RESET, Columns, Observations, SyncVectorEnv, VectorEnv
from rlcore.envs.workers import STARTUP_SECONDS, SubprocessVectorEnv
from rlcore.errors import InputError, RlcoreError, TrainingError
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.distributions import Uniform
from rlcore.policy.faults import first_fault
from rlcore.policy.interface import Interface

STEPS, EPISODES = 32, 8
"""A trial ends after so many steps, or so many episodes."""

_ATTEMPTS = 3
_SEED, _OTHER_SEED = 1, 2
_NOISY_STAGES = (48, 0.02), (144, 1e-6)
"""Rounds in all, and the chance that independent noisy copies seem to disturb each other after them."""
_NOISY_SECONDS = 10.0
"""For each stage."""
_LEAST_BUILD_SECONDS = 20.0

Trial = list[bytes]
"""All that a copy has shown and paid."""


@dataclass
class Findings:
    behavior: Behavior = field(default_factory=Behavior)
    states: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """The numeric states that were seen, as float64."""
    building: Accesses = field(default_factory=Accesses)
    playing: Accesses = field(default_factory=Accesses)


def random_actions(interface: Interface, masks: Columns, rng: np.random.Generator, rows: int = 1) -> Columns:
    """Allowed actions, in the environment's values."""
    actions = {
        name: Uniform(NUMPY, spec, (rows,), masks.get(name)).sample(NumpyRandom(rng))
        for name, spec in interface.actions.items()
    }
    return interface.to_environment(NUMPY, actions)


def probe(
    factory: EnvFactory,
    interface: Interface,
    may_block: bool = False,
    states_only: bool = False,
    keep_waiting: Callable[[float], None] = lambda seconds: None,
) -> Findings:
    """With `may_block`, a second copy is first tried in another process, since building it might wait for ever.

    An environment that keeps raising errors is taken for a noisy one. The run itself then says where it fails.
    """
    factory = replace(factory, settings=factory.settings.model_copy(update={"on_error": "fail"}))
    findings = Findings()
    for attempt in range(_ATTEMPTS):
        with suppress(TrainingError), noting_files(findings.playing), ExitStack() as stack:
            prober = _Prober(factory, interface, findings, stack, keep_waiting, attempt)
            findings.behavior = prober.only_states() if states_only else prober.behavior(may_block)
            break
    else:
        findings.behavior = Behavior("noisy", resets_twice=False)
    if factory.is_instance:
        findings.behavior = replace(findings.behavior, copies="only one")
    return findings


class _Prober:
    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        findings: Findings,
        stack: ExitStack,
        keep_waiting: Callable[[float], None],
        attempt: int,
    ) -> None:
        self._factory, self._interface, self._findings, self._stack = factory, interface, findings, stack
        self._keep_waiting, self._attempt = keep_waiting, attempt

    def only_states(self) -> Behavior:
        self._trial(self._build(), _SEED, keep=True)
        return Behavior()

    def behavior(self, may_block: bool) -> Behavior:
        started = time.monotonic()
        first = self._build()
        build_seconds = time.monotonic() - started
        alone, again = self._trial(first, _SEED, keep=True), self._trial(first, _SEED)
        third = self._after_extra_reset(first)  # Without it, a few days of data might come round to the same one.
        repeats, resets_twice = alone == again and third in (alone, None), third is not None
        varies = self._trial(first, _OTHER_SEED, keep=True) != alone
        episodes: Any = "noisy" if not repeats else "seeded" if varies else "fixed"
        found = Behavior(episodes, draws=_draws(first), resets_twice=resets_twice)
        if self._factory.is_instance:
            return found

        patience = max(_LEAST_BUILD_SECONDS, 10 * build_seconds)
        second = None if may_block and self._elsewhere(patience) is False else self._second_copy(first, repeats)
        if second and repeats:
            found, disturbed = self._among_repeating(found, first, second, alone)
        elif second:
            found, disturbed = self._among_changing(found, first, second, [alone, again])
        if second and not disturbed:
            return found
        if second:
            second.close(quietly=True)
        if not (second or repeats):
            first.close(quietly=True)
            found = self._with_fresh_copy(found, [alone, again])
        first.close(quietly=True)
        return replace(found, copies=self._with_another_process(found, alone, patience))

    def _second_copy(self, first: SyncVectorEnv, repeats: bool) -> SyncVectorEnv | None:
        """None if it cannot be built while the first exists. Another seed shows what copies draw when built."""
        try:
            second = self._build(seed=int(repeats))
        except InputError:
            return None
        return None if second.copies[0].env.unwrapped is first.copies[0].env.unwrapped else second

    def _among_repeating(
        self, found: Behavior, first: SyncVectorEnv, second: SyncVectorEnv, alone: Trial
    ) -> tuple[Behavior, bool]:
        """Also returns whether the copies disturb each other."""
        try:
            if (beside := self._trial(first, _SEED, second)) != alone:
                if self._trial(first, _SEED, second) == beside:
                    return found, True
                found = replace(found, episodes="noisy")  # The first trials were equal by chance.
                return found, self._follows(first, second)
            differ = self._trial(second, _SEED) != alone
            second.close(quietly=True)
            start = self._trial(first, _SEED, steps=1)  # Closing one copy may have ended the simulator of all.
            if start != alone[: len(start)]:  # An odd count of resets shows two data sets that take turns.
                return replace(found, episodes="noisy"), False
            return replace(found, copies_differ=differ), False
        except TrainingError:
            return found, self._confirmed(first, second)

    def _among_changing(
        self, found: Behavior, first: SyncVectorEnv, second: SyncVectorEnv, trials: list[Trial]
    ) -> tuple[Behavior, bool]:
        """The same for an environment whose second reset gave another episode. It moves on, or it is noisy."""
        try:
            if self._trial(second, _SEED, first) == trials[0] and self._trial(second, _SEED) == trials[1]:
                return self._moving_on(found, trials[0]), False
            disturbed = self._follows(first, second)
        except TrainingError:
            disturbed = self._confirmed(first, second)
        for pool in (first, second):
            pool.close(quietly=True)
        found = self._with_fresh_copy(found, trials)
        return found, disturbed or found.episodes != "noisy"

    def _with_fresh_copy(self, found: Behavior, trials: list[Trial]) -> Behavior:
        """An environment moves on, and is not noisy, if a new copy by itself plays the same episodes in turn."""
        fresh = self._build()
        is_same = all(self._trial(fresh, _SEED) == trial for trial in trials)
        fresh.close(quietly=True)
        return self._moving_on(found, trials[0]) if is_same else found

    def _moving_on(self, found: Behavior, alone: Trial) -> Behavior:
        if not found.resets_twice:
            return replace(found, episodes="by step")
        fresh = self._build()
        fresh.reset([0], [self._seed(_SEED, 0)])
        by_reset = self._trial(fresh, _SEED) != alone
        fresh.close(quietly=True)
        return replace(found, episodes="by reset" if by_reset else "by step")

    def _confirmed(self, first: SyncVectorEnv, second: SyncVectorEnv) -> bool:
        """After an error beside another copy. If it does not come again, it was chance, and the probe starts over."""
        for pool in (first, second):
            pool.close(quietly=True)
        first, second = self._build(), self._build()
        try:
            self._trial(first, _SEED, second)
            second.close(quietly=True)
            self._trial(first, _SEED, steps=1)
        except TrainingError:
            return True
        finally:
            for pool in (first, second):
                pool.close(quietly=True)
        raise TrainingError("The environment has failed by chance.")

    def _with_another_process(self, found: Behavior, alone: Trial, patience: float) -> Any:
        """Copies that share a file, a port or a licence do not get along in two processes either."""
        first = self._build()
        alone = self._trial(first, _SEED) if found.repeats else alone  # This copy may have drawn otherwise when built.
        if not (other := self._elsewhere(patience, keep=True)):
            return "only one"
        assert not isinstance(other, bool)
        try:
            if found.episodes == "noisy":
                disturbed = self._follows(first, other)
            else:
                disturbed = self._trial(first, _SEED, other) != alone
        except RlcoreError:
            disturbed = True
        return "only one" if disturbed else "one per process"

    def _elsewhere(self, patience: float, keep: bool = False) -> VectorEnv | bool | None:
        """Whether a copy works in another process, or with `keep` that copy. None if it cannot be sent there."""
        self._keep_waiting(STARTUP_SECONDS + patience)
        try:
            pool = SubprocessVectorEnv(self._factory, self._interface, 1, 0, 1, exact=True, startup_seconds=patience)
            self._stack.callback(pool.close)
            pool.reset([0], [self._seed(_OTHER_SEED, 0)])
        except RlcoreError as error:
            return None if "cannot be sent to workers" in str(error) else False
        if keep:
            return pool
        pool.close()
        return True

    def _follows(self, first: VectorEnv, second: VectorEnv) -> bool:
        """Whether what one noisy copy shows after a step depends on where the other has just been put.

        A first batch of rounds clears most environments. One that looks suspect plays more before it is judged.
        """
        pairs: list[tuple[np.ndarray, np.ndarray]] = []
        own, is_over = self._play(first, _SEED), True
        for rounds, level in _NOISY_STAGES:
            deadline = time.monotonic() + _NOISY_SECONDS
            while len(pairs) < rounds and time.monotonic() < deadline:
                if is_over:  # A reset would wipe out what the other copy has done.
                    next(own)
                other = self._play(second, _OTHER_SEED + len(pairs))
                theirs, ours = [next(other) for _ in range(3)][-1], next(own)
                pairs.append((_numbers(theirs), _numbers(ours)))
                is_over = ours[2]
            if not _correlated(pairs, level):
                return False
        return True

    def _build(self, seed: int = 0) -> SyncVectorEnv:
        self._keep_waiting(max(STARTUP_SECONDS, self._factory.settings.worker_timeout))
        pool = SyncVectorEnv(self._factory, self._interface, 1, seed, exact=True)
        self._findings.building.add(pool.copies[0].files)
        self._stack.callback(pool.close, quietly=True)
        return pool

    def _after_extra_reset(self, pool: VectorEnv) -> Trial | None:
        """None if a reset cannot follow a reset, as when each writes a report on the episode before."""
        seen = pool.reset([0], [self._seed(_SEED, 0)])
        try:
            return self._trial(pool, _SEED)
        except TrainingError as error:
            if IN_RESET not in str(error):
                raise
        pool.step([0], random_actions(self._interface, seen.masks, np.random.default_rng(0)))
        return None

    def _seed(self, seed: int, episode: int) -> int:
        """Of the kind that chooses policies, so that the probe never plays an episode that trains or scores one."""
        return seeds.episode_seed(
            seeds.key(seed, seeds.Stream.PROBE), seeds.Stream.SELECTION_EPISODES, self._attempt, episode
        )

    def _play(
        self, pool: VectorEnv, seed: int, action_seed: int | None = None
    ) -> Iterator[tuple[Observations, Any, bool]]:
        """After each reset and each step: what the copy shows, its reward or None, and whether the episode is over."""
        rng = seeds.generator(seed if action_seed is None else action_seed, seeds.Stream.PROBE, self._attempt)
        for episode in itertools.count():
            self._keep_waiting(self._factory.settings.worker_timeout)
            seen = pool.reset([0], [self._seed(seed, episode)])
            yield seen, None, (is_over := bool(first_fault(*seen)))
            while not is_over:
                self._keep_waiting(self._factory.settings.worker_timeout)
                seen, reward, terminated, truncated, _ = pool.step(
                    [0], random_actions(self._interface, seen.masks, rng)
                )
                yield seen, reward, (is_over := bool(terminated[0] or truncated[0] or first_fault(*seen)))

    def _trial(
        self, pool: VectorEnv, seed: int, beside: VectorEnv | None = None, keep: bool = False, steps: int = STEPS
    ) -> Trial:
        """The actions are the same under every `seed`. A copy `beside` it plays other episodes, turn by turn."""
        trial: Trial = []
        other, episodes = self._play(beside, _OTHER_SEED) if beside else itertools.repeat(None), 0
        for seen, reward, is_over in self._play(pool, seed, _SEED):
            trial += [
                value.tobytes() for value in (*seen.states.values(), *seen.masks.values(), np.array(reward, float))
            ]
            for name, value in seen.states.items() if keep else ():
                if value.dtype == np.float64:
                    self._findings.states.setdefault(name, []).append(value[0])
            steps, episodes = steps - (reward is not None), episodes + is_over
            if not steps or episodes == EPISODES:
                break
            next(other)
        return trial


def _numbers(shown: tuple[Observations, Any, bool]) -> np.ndarray:
    """Up to a thousand of the numbers in an observation, and the reward."""
    values = np.concatenate([value.ravel() for value in shown[0].states.values()], dtype=float)
    return np.append(values[:: 1 + len(values) // 1000], shown[1] if shown[1] is not None else 0)


def _correlated(pairs: list[tuple[np.ndarray, np.ndarray]], level: float) -> bool:
    """Whether any number's changes from pair to pair go together, by a rank correlation test at this `level`."""
    if len(pairs) <= 10:
        return False
    changes = [np.diff([pair[side] for pair in pairs], axis=0) for side in (0, 1)]
    count = len(pairs) - 1
    varied = [(np.diff(np.sort(x, 0), axis=0) != 0).sum(0) >= count // 4 for x in changes]
    if not (usable := varied[0] & varied[1]).any():
        return False
    ranks = [x[:, usable].argsort(0).argsort(0) - (count - 1) / 2 for x in changes]
    correlation = (ranks[0] * ranks[1]).sum(0) / (ranks[0] ** 2).sum(0)
    # Fisher's transformation. Neighbouring changes share a term, which raises its variance by half.
    quantile = -NormalDist().inv_cdf(level / usable.sum())
    return bool(correlation.max() > math.tanh(quantile * math.sqrt(1.5 / (count - 3))))


def _draws(pool: SyncVectorEnv) -> bool:
    """Whether a copy has used a global generator, or has drawn from one of its own since that was seeded."""
    copy = pool.copies[0]
    for value in vars(copy.env.unwrapped).values():
        if isinstance(value, np.random.Generator):
            bits = value.bit_generator
            if str(bits.state) != str(type(bits)(bits.seed_seq).state):  # type: ignore[arg-type]
                return True
        elif isinstance(value, np.random.RandomState | random.Random):
            return True
    return copy.sandbox.has_drawn
