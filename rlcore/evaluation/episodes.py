"""Scores a policy on the real environment, without TensorFlow."""

import contextlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from rlcore import seeds
from rlcore.backend.threads import one_blas_thread
from rlcore.config import EnvironmentSettings, EvaluationSettings, Settings, resolve
from rlcore.envs import Inspection, Source, factory_for, inspect, make_vector_env
from rlcore.envs.vector import Columns, InOrder, Observations, VectorEnv
from rlcore.errors import InputError, TrainingError
from rlcore.policy import Policy
from rlcore.policy.faults import EMPTY_MASK_HINT, first_fault
from rlcore.policy.interface import Interface
from rlcore.seeds import Stream

logger = logging.getLogger("rlcore")

Act = Callable[[Columns, Columns, Columns], tuple[Columns, Columns]]
"""From rows of states, masks and internals to rows of actions, in the environment's values, and internals."""

DIFFERING_COPIES = 10
"""Where copies draw something when they are built, so many play, whatever `count` says."""
_MOST_REPLACEMENTS = 20


@dataclass(frozen=True)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut_off: int = 0
    """How many episodes were stopped at `max_steps`."""
    repeats: int = field(default=0, compare=False)
    """How many of the last episodes only repeat earlier ones, as the environment has no others. They do not count."""
    dropped: int = field(default=0, compare=False)
    """How many more episodes ended in an error, under `environment.on_error: restart`."""

    @property
    def distinct_returns(self) -> tuple[float, ...]:
        """Of the episodes that count."""
        return self.returns[: len(self.returns) - self.repeats]

    @property
    def mean(self) -> float:
        return float(np.mean(self.distinct_returns))

    @property
    def std(self) -> float:
        """The sample standard deviation across episodes, or 0 for one episode."""
        return float(np.std(self.distinct_returns, ddof=1)) if len(self.distinct_returns) > 1 else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval of the mean. It covers the noise of episodes, not of training."""
        from scipy.special import stdtrit

        count = len(self.distinct_returns)
        half = float(stdtrit(count - 1, 0.975)) * self.std / math.sqrt(count) if count > 1 else math.inf
        return self.mean - half, self.mean + half


def evaluate(
    policy: Policy,
    environment: Source | Mapping[str, Any] | EnvironmentSettings,
    episodes: int = 20,
    *,
    seed: int = 0,
    max_steps: int = 30_000,
    count: int = 10,
) -> Evaluation:
    """Play `episodes` with the policy's most likely actions, on `count` copies at a time.

    Episode i has a seed of its own, which no training episode and no choice of a checkpoint uses, so the
    result does not depend on `count`.
    """
    evaluation = {"episodes": episodes, "max_steps": max_steps, "count": count}
    settings = resolve(Settings, {"environment": "-", "training": {"seed": seed}, "evaluation": evaluation})
    if not hasattr(policy, "act_batch"):
        raise InputError(
            f"This needs a Policy, such as trainer.policy() or Policy.load(folder), not a {type(policy).__name__}."
        )
    inspection = inspect(factory_for(environment))
    for note in inspection.notes:
        logger.warning(note)
    return play_policy(policy, inspection, settings.evaluation, settings.training.seed)


def fitting_interface(policy: Policy, interface: Interface, name: str) -> Interface:
    """The interface of the environment `name`, in the policy's units, if the policy can act in it."""
    if mismatch := policy.interface.mismatch(interface):
        raise InputError(f"The policy does not fit {name}: {mismatch}.")
    return interface.with_units(policy.interface.units)


def play_policy(
    policy: Policy,
    inspection: Inspection,
    settings: EvaluationSettings,
    seed: int,
    stream: Stream = Stream.SCORED_EPISODES,
    episodes: int | None = None,
) -> Evaluation:
    """Play the episodes of a stream, by default those that score a policy, on new copies."""
    interface = fitting_interface(policy, inspection.interface, inspection.factory.settings.id)
    with Evaluator(inspection, interface, settings, seed) as evaluator:
        return evaluator.play(policy, stream, episodes or settings.episodes)


class _Episode(NamedTuple):
    total: float
    length: int
    is_cut_off: bool
    has_failed: bool
    identity: int
    """A hash of its first and last observation, its return and its length."""


class Evaluator:
    """Plays policies in the way that the environment's behaviour asks for.

    Where a seed fixes an episode, the copies stay open from one evaluation to the next. Where it does not, one new
    copy plays the episodes in order: first those that choose a policy, then those that score it, then those that
    judge it. `borrow` gives the training copy of an environment that can have no other.
    """

    def __init__(
        self,
        inspection: Inspection,
        interface: Interface,
        settings: EvaluationSettings,
        seed: int,
        borrow: Callable[[], VectorEnv | None] = lambda: None,
    ) -> None:
        self._factory, self._behavior, self._interface = inspection.factory, inspection.behavior, interface
        self._settings, self._seed, self._borrow = settings, seed, borrow
        self._kept: tuple[VectorEnv, int] | None = None
        self.steps = 0
        """All that it has played."""

    def play(self, policy: Policy, stream: Stream, episodes: int, max_steps: int | None = None) -> Evaluation:
        """A caller who sets `max_steps` also deals with the episodes that are cut off there."""
        rng = seeds.generator(self._seed, stream) if policy.actor.samples else None
        act, start = partial(policy.act_batch, rng=rng), policy.initial_internals()
        result = self.play_function(act, start, stream, episodes, max_steps, one_at_a_time=policy.actor.samples)
        if result.cut_off and max_steps is None:
            logger.warning(
                f"{result.cut_off} of {episodes} evaluation episodes had not ended after {self._settings.max_steps:,} "
                "steps and were cut off there. evaluation.max_steps sets this limit."
            )
        if result.repeats and stream is not Stream.SELECTION_EPISODES:
            distinct = episodes - result.repeats
            logger.warning(
                f"The environment gave only {f'{distinct} different episodes' if distinct > 1 else 'one episode'} in "
                f"{episodes} tries, whatever the seed. An episode that repeats counts once."
            )
        return result

    def play_function(
        self,
        act: Act,
        start: Columns,
        stream: Stream,
        episodes: int,
        max_steps: int | None = None,
        one_at_a_time: bool = False,
    ) -> Evaluation:
        """With `one_at_a_time`, a function that draws random numbers gives the same result for any `count`."""
        play = partial(self._play, act, start, stream, episodes, max_steps or self._settings.max_steps, one_at_a_time)
        behavior = self._behavior
        with one_blas_thread():
            played, dropped, count = play(in_order=not behavior.repeats)
            waves = [{each.identity for each in played[i : i + count]} for i in range(0, episodes, count)]
            if behavior.episodes == "fixed" and count > 1 and max(map(len, waves)) == 1 < len(set.union(*waves)):
                # All copies move on together, which shows only after a longer episode than the probe plays.
                self._behavior = replace(behavior, episodes="by step")
                self.close()
                played, dropped, _ = play(in_order=True)
        returns, lengths, cut_off, _, identities = zip(*played, strict=True)
        repeats = 0 if behavior.episodes == "seeded" else _repeats(identities, behavior.episodes == "noisy")
        return Evaluation(returns, lengths, sum(cut_off), repeats, dropped)

    def _play(
        self, act: Act, start: Columns, stream: Stream, episodes: int, max_steps: int, singly: bool, in_order: bool
    ) -> tuple[list[_Episode], int, int]:
        """The episodes, how many more were dropped, and how many played at a time.

        They play in waves, so that short episodes count no more than long ones.
        """
        played: list[_Episode] = []
        dropped = 0
        with self._pool(stream, 1 if singly and in_order else episodes, in_order) as (pool, count, skipped):
            for first in range(-skipped, episodes, 1 if singly else count):
                numbers = range(first, min(first + (1 if singly else count), episodes))
                copies = {
                    number % count if self._behavior.copies_differ or not singly else 0: number for number in numbers
                }
                wave: dict[int, _Episode] = {}
                for attempt in range(_MOST_REPLACEMENTS):
                    waiting = [copy for copy in copies if copy not in wave]
                    counters = [(copies[copy], attempt) if attempt else (copies[copy],) for copy in waiting]
                    episode_seeds = [seeds.episode_seed(self._seed, stream, *each) for each in counters]
                    results = _wave(act, start, pool, waiting, episode_seeds, [copies[c] for c in waiting], max_steps)
                    self.steps += sum(each.length for each in results)
                    wave |= {copy: each for copy, each in zip(waiting, results, strict=True) if not each.has_failed}
                    dropped += sum(each.has_failed for each in results)
                    if len(wave) == len(copies):
                        break
                else:
                    raise TrainingError(f"{_MOST_REPLACEMENTS} evaluation episodes in a row have ended in an error.")
                played += [wave[copy] for copy, number in copies.items() if number >= 0]
        return played, dropped, 1 if singly else count

    @contextlib.contextmanager
    def _pool(self, stream: Stream, episodes: int, in_order: bool) -> Iterator[tuple[VectorEnv, int, int]]:
        """The pool, its number of copies, and how many episodes it must first play to get to those of the stream."""
        factory, behavior, settings = self._factory, self._behavior, self._settings
        if behavior.copies == "only one" and (borrowed := self._borrow()):
            yield borrowed, 1, 0
            return
        count = min(DIFFERING_COPIES if behavior.copies_differ else settings.count, episodes)
        by_reset = behavior.episodes != "by step" and behavior.resets_twice
        if behavior.copies == "only one" or (in_order and not by_reset):
            count = 1
        elif in_order or behavior.copies == "one per process":
            count = min(count, factory.settings.workers or 1)
        opening = partial(make_vector_env, factory, self._interface, alone=True)
        build_seed = seeds.key(self._seed, Stream.BUILDING, "evaluation")
        if not in_order and behavior.copies == "independent":
            if self._kept is None or self._kept[1] < count:
                self.close()
                most = max(settings.episodes, settings.selection_episodes) if stream is Stream.SELECTION_EPISODES else 0
                size = DIFFERING_COPIES if behavior.copies_differ else max(count, min(settings.count, most))
                self._kept = opening(size, build_seed), size
            try:
                yield self._kept[0], count, 0
            except BaseException:
                self.close()
                raise
            return
        before = {
            Stream.SCORED_EPISODES: settings.selection_episodes,
            Stream.JUDGED_EPISODES: settings.selection_episodes + settings.episodes,
        }.get(stream, 0) * (in_order and not factory.is_instance)
        with contextlib.closing(opening(count, build_seed)) as pool:
            if in_order and by_reset:
                yield InOrder(pool, count, before), count, 0
            else:
                yield pool, count, before if behavior.episodes == "by step" else 0

    def close(self) -> None:
        if self._kept:
            (pool, _), self._kept = self._kept, None
            pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _repeats(identities: Sequence[int], is_noisy: bool) -> int:
    """How many episodes came after the environment had gone through all that it has, and began again.

    Episodes that are drawn at random may coincide too, and leaving those out would bias the mean. They do not come
    as one full round and then as further ones.
    """
    counts = Counter(identities)
    is_round = len(set(identities[: len(counts)])) == len(counts) and max(counts.values()) - min(counts.values()) <= 1
    is_periodic = all(each == identities[index % len(counts)] for index, each in enumerate(identities))
    is_sure = is_periodic and len(identities) >= len(counts) + 10 and len(counts) > 1 if is_noisy else is_round
    return len(identities) - len(counts) if is_sure else 0


def _wave(
    act: Act,
    start: Columns,
    pool: VectorEnv,
    copies: list[int],
    episode_seeds: list[int],
    numbers: list[int],
    max_steps: int,
) -> list[_Episode]:
    running, size = np.arange(len(copies)), len(copies)
    returns, lengths, failures = np.zeros(size), np.zeros(size, np.int64), np.zeros(size, bool)
    internals = {name: np.repeat(value[None], size, 0) for name, value in start.items()}
    seen = pool.reset(copies, episode_seeds)
    shown = [[_bytes(seen, row)] for row in running]
    for step in range(max_steps):
        if fault := first_fault(*seen):
            hint = EMPTY_MASK_HINT if fault.kind == "mask" and step else ""
            raise TrainingError(f"{fault} in evaluation episode {numbers[running[fault.row]]} at step {step}.{hint}")
        actions, internals = act(*seen, internals)
        seen, reward, terminated, truncated, failed = pool.step(copies, actions)
        if not np.isfinite(reward).all():
            episode = numbers[running[np.isfinite(reward).argmin()]]
            raise TrainingError(f"The reward is not finite in evaluation episode {episode} at step {step + 1}.")
        returns[running] += reward
        lengths[running] += 1
        if not (going := ~(terminated | truncated)).all():
            failures[running] = failed
            for row in np.flatnonzero(~going):
                shown[running[row]].append(_bytes(seen, row))
            running, copies = running[going], np.array(copies)[going].tolist()
            seen, internals = Observations(*(_rows(part, going) for part in seen)), _rows(internals, going)
            if not copies:
                break
    rows = zip(returns.tolist(), lengths.tolist(), failures.tolist(), shown, strict=True)
    return [_Episode(total, n, len(ends) == 1, failed, hash((total, n, *ends))) for total, n, failed, ends in rows]


def _bytes(seen: Observations, row: Any) -> bytes:
    return b"".join(value[row].tobytes() for value in seen.states.values())


def _rows(columns: Columns, rows: Any) -> Columns:
    return {name: value[rows] for name, value in columns.items()}
