"""Scores a policy on the real environment, without TensorFlow."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlcore import seeds
from rlcore.backend.threads import one_blas_thread
from rlcore.config import EnvironmentSettings, EvaluationSettings, Settings, resolve
from rlcore.envs import Inspection, Source, factory_for, inspect, make_vector_env
from rlcore.envs.info import MetricNames
from rlcore.envs.vector import Observations, SequentialEpisodes, VectorEnv, row_of
from rlcore.errors import InputError, TrainingError
from rlcore.evaluation.players import Player, controller_player, policy_player
from rlcore.evaluation.result import Evaluation
from rlcore.evaluation.trajectories import TrajectoryRecorder
from rlcore.policy import Interface, Policy
from rlcore.policy.faults import EMPTY_MASK_HINT, first_fault
from rlcore.seeds import Stream

logger = logging.getLogger("rlcore")

DIFFERING_COPIES = 10
"""If copies differ because their constructor is random, this many are evaluated, whatever `count` says."""
_MAX_ATTEMPTS = 20


def evaluate(
    policy: Policy | Callable[..., Any],
    environment: Source | Mapping[str, Any] | EnvironmentSettings,
    episodes: int = 20,
    *,
    seed: int = 0,
    max_steps: int = 30_000,
    count: int = 10,
    metrics: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Play `episodes` with the policy's most likely actions, on `count` copies at a time.

    In place of a policy it takes a function from observation to action, or a class whose instance is one. `metrics` is
    the section of an experiment file. Each episode has its own seed, so the result does not depend on `count`. These
    seeds are never used in training or in selecting the best policy.
    """
    evaluation = {"episodes": episodes, "max_steps": max_steps, "count": count, "seed": seed}
    settings = resolve(Settings, {"environment": "-", "evaluation": evaluation, "metrics": metrics or {}})
    if not (isinstance(policy, Policy) or callable(policy)):
        raise InputError(
            "This needs a Policy, such as trainer.policy() or Policy.load(folder), or a function from observation to "
            f"action, not a {type(policy).__name__}."
        )
    inspection = inspect(replace(factory_for(environment), reductions=settings.reductions))
    for note in inspection.notes:
        logger.warning(note)
    with closing(Evaluator(inspection, settings.evaluation)) as evaluator:
        return evaluator.play(policy, Stream.SCORED_EPISODES, settings.evaluation.episodes)


def fitting_interface(policy: Policy, interface: Interface, name: str) -> Interface:
    """The environment's `interface` with the policy's observation scaling. Raises InputError if they do not match."""
    if mismatch := policy.interface.mismatch(interface):
        raise InputError(f"The policy does not fit {name}: {mismatch}.")
    return interface.with_units(policy.interface.units)


class _Episode(NamedTuple):
    total_reward: float
    length: int
    is_cut_off: bool
    has_failed: bool
    identity: int
    """A hash of the first and last observation, the return and the length, by which repeated episodes are found."""
    metrics: dict[str, float]


class Evaluator:
    """Plays evaluation episodes in a way that suits the environment's `Behavior`.

    If seeds reproduce episodes, one vector env stays open across evaluations. Otherwise each evaluation builds a new
    one and plays the environment's episodes in order: selection uses the first ones, scoring the next, and the
    promotion gate those after that. A test environment starts at its first episode.
    If only one copy can exist, `get_training_env` supplies the trainer's.
    """

    def __init__(
        self,
        inspection: Inspection,
        settings: EvaluationSettings,
        get_training_env: Callable[[], VectorEnv | None] = lambda: None,
    ) -> None:
        self._inspection, self._factory, self._behavior = inspection, inspection.factory, inspection.behavior
        self._settings, self._seed, self._get_training_env = settings, settings.seed, get_training_env
        self.interface, self.max_steps = inspection.interface, settings.max_steps
        self._names = MetricNames(self._factory.reductions)
        self._open_envs: VectorEnv | None = None
        self._open_count, self._open_singly = 0, False
        self.steps = 0
        """The number of environment steps played so far."""

    def play(
        self,
        policy: Policy | str | Callable[..., Any],
        stream: Stream,
        episodes: int,
        max_steps: int | None = None,
        record: Collection[int] = (),
    ) -> Evaluation:
        """Evaluate a policy or a controller, and keep the steps of the episodes whose numbers are in `record`.

        Episodes that are cut off cause a warning, unless `max_steps` is set.
        """
        if isinstance(policy, Policy):
            interface = fitting_interface(policy, self._inspection.interface, self._factory.settings.id)
            if interface.units != self.interface.units:
                self.close()
                self.interface = interface
            player = policy_player(policy, seeds.generator(self._seed, stream) if policy.actor.samples else None)
        else:
            player = controller_player(policy, self._inspection)
        result = self.play_player(player, stream, episodes, max_steps, record)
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

    def play_player(
        self, player: Player, stream: Stream, episodes: int, max_steps: int | None = None, record: Collection[int] = ()
    ) -> Evaluation:
        """Every player gets the same episodes for the same `stream`."""
        recorder = TrajectoryRecorder(self.interface, record, self._factory.reductions) if record else None
        play_batch = partial(_play_batch, player, min(max_steps or self.max_steps, self.max_steps), recorder)
        play, behavior = partial(self._play, play_batch, stream, episodes, player.one_at_a_time), self._behavior
        with one_blas_thread():
            played, dropped, size = play(in_order=not behavior.is_reproducible)
            batches = [{each.identity for each in played[i : i + size]} for i in range(0, episodes, size)]
            if behavior.episodes == "fixed" and size > 1 and max(map(len, batches)) == 1 < len(set.union(*batches)):
                # The episodes are equal within each batch but differ between batches. So steps do advance the
                # environment through a sequence, and the probe's episodes were too short to notice that.
                self._behavior = replace(behavior, episodes="by step")
                self.close()
                return self.play_player(player, stream, episodes, max_steps, record)
        returns, lengths, cut_off, _, identities, metrics = zip(*played, strict=True)
        repeats = 0 if behavior.episodes == "seeded" else _count_repeats(identities, behavior.episodes == "noisy")
        names = dict.fromkeys([*self._factory.reductions, *(n for each in metrics for n in self._names.select(each))])
        columns = {name: tuple(each.get(name) for each in metrics) for name in names}
        split = self._inspection.split
        is_held_out = split != "train" and self._inspection.fingerprint.data_files
        details = identities if is_held_out else (), recorder.trajectories if recorder else {}
        return Evaluation(returns, lengths, sum(cut_off), repeats, dropped, columns, split, *details)

    def _play(
        self, play_batch: Callable[..., list[_Episode]], stream: Stream, episodes: int, singly: bool, in_order: bool
    ) -> tuple[list[_Episode], int, int]:
        """The episodes, the number of failed episodes that were replaced, and the batch size.

        Each batch finishes before the next starts. Refilling slots as they finish would favour short episodes.
        """
        played: list[_Episode] = []
        dropped = 0
        with self._vector_env(stream, episodes, singly, in_order) as (envs, count, to_skip):
            size = 1 if singly else count
            slots_used = count if self._behavior.copies_differ else size
            for first in range(-to_skip, episodes, size):  # Episodes with negative numbers are played and discarded.
                numbers = {number % slots_used: number for number in range(first, min(first + size, episodes))}
                finished: dict[int, _Episode] = {}
                for attempt in range(_MAX_ATTEMPTS):
                    pending = {slot: number for slot, number in numbers.items() if slot not in finished}
                    retry = (attempt,) if attempt else ()
                    reset_seeds = [seeds.episode_seed(self._seed, stream, n, *retry) for n in pending.values()]
                    results = play_batch(envs, pending, reset_seeds)
                    self.steps += sum(each.length for each in results)
                    finished |= {slot: each for slot, each in zip(pending, results, strict=True) if not each.has_failed}
                    dropped += sum(each.has_failed for each in results)
                    if len(finished) == len(numbers):
                        break
                else:
                    raise TrainingError(f"{_MAX_ATTEMPTS} evaluation episodes in a row have ended in an error.")
                played += [finished[slot] for slot, number in numbers.items() if number >= 0]
        return played, dropped, size

    @contextmanager
    def _vector_env(
        self, stream: Stream, episodes: int, singly: bool, in_order: bool
    ) -> Iterator[tuple[VectorEnv, int, int]]:
        """A vector env, the number of slots to use, and how many episodes must be played to reach the stream's."""
        factory, behavior, settings = self._factory, self._behavior, self._settings
        episodes = 1 if singly and in_order else episodes
        if behavior.worker_bytes:
            if singly:  # Automatic workers would gain nothing, and could not send every `info` to a controller.
                factory = factory.with_behavior(replace(behavior, worker_bytes=None))
            if singly != self._open_singly or getattr(self._open_envs, "is_outdated", False):
                self.close()
            self._open_singly = singly
        if behavior.copies == "only one" and (training_env := self._get_training_env()):
            yield training_env, 1, 0
            return
        count = min(DIFFERING_COPIES if behavior.copies_differ else settings.count, episodes)
        can_skip_by_reset = behavior.episodes != "by step" and behavior.can_reset_twice
        if behavior.copies == "only one" or (in_order and not can_skip_by_reset):
            count = 1
        elif in_order or behavior.copies == "one per process":
            count = min(count, factory.settings.workers or 1)
        build_seed = seeds.key(self._seed, Stream.BUILDING, "evaluation")
        build = partial(make_vector_env, factory, self.interface, seed=build_seed, alone=True)
        if not in_order and behavior.copies == "independent":
            if self._open_envs is None or self._open_count < count:
                self.close()
                # Selection is followed by scoring, so build enough copies for both at once.
                most = max(settings.episodes, settings.selection_episodes) if stream is Stream.SELECTION_EPISODES else 0
                size = DIFFERING_COPIES if behavior.copies_differ else max(count, min(settings.count, most))
                self._open_envs, self._open_count = build(size), size
            try:
                yield self._open_envs, count, 0
            except BaseException:
                self.close()
                raise
            return
        first_episode = {
            Stream.SCORED_EPISODES: settings.selection_episodes,
            Stream.GATE_EPISODES: settings.selection_episodes + settings.episodes,
        }.get(stream, 0) * (in_order and not factory.is_instance and self._inspection.split != "test")
        with closing(build(count)) as envs:
            if in_order and can_skip_by_reset:
                yield SequentialEpisodes(envs, count, first_episode), count, 0
            else:
                yield envs, count, first_episode if behavior.episodes == "by step" else 0

    def close(self) -> None:
        envs, self._open_envs = self._open_envs, None
        if envs:
            envs.close()


def _count_repeats(identities: Sequence[int], is_noisy: bool) -> int:
    """How many episodes were played after the environment had used up its distinct episodes and started over.

    Randomly drawn episodes can coincide too, and dropping those would bias the mean. So repeats count only if the
    episodes form complete cycles. In a noisy environment, at least ten must also recur in exactly the same order.
    """
    counts = Counter(identities)
    is_cyclic = len(set(identities[: len(counts)])) == len(counts) and max(counts.values()) - min(counts.values()) <= 1
    is_periodic = all(each == identities[index % len(counts)] for index, each in enumerate(identities))
    is_sure = is_periodic and len(identities) >= len(counts) + 10 and len(counts) > 1 if is_noisy else is_cyclic
    return len(identities) - len(counts) if is_sure else 0


def _play_batch(
    player: Player,
    max_steps: int,
    recorder: TrajectoryRecorder | None,
    envs: VectorEnv,
    numbers: dict[int, int],
    reset_seeds: list[int],
) -> list[_Episode]:
    """Play one episode in each of some env slots. `numbers` maps each slot to its episode's number."""
    slots, size = list(numbers), len(numbers)
    running = np.arange(size)
    returns, lengths, failures = np.zeros(size), np.zeros(size, np.int64), np.zeros(size, bool)
    observations = envs.reset(slots, reset_seeds)
    act, internals = player.start(envs, slots, reset_seeds)
    first_and_last = [[_bytes(observations, row)] for row in running]
    if recorder:
        recorder.start(numbers)
    for step in range(max_steps):
        if fault := first_fault(*observations):
            hint = EMPTY_MASK_HINT if fault.kind == "mask" and step else ""
            raise TrainingError(f"{fault} in evaluation episode {numbers[slots[fault.row]]} at step {step}.{hint}")
        actions, internals = act(*observations, internals)
        seen, (observations, reward, terminated, truncated, failed, _) = observations, envs.step(slots, actions)
        if recorder:
            recorder.add(envs, slots, seen.states, actions, reward)
        if not np.isfinite(reward).all():
            episode = numbers[slots[np.isfinite(reward).argmin()]]
            raise TrainingError(f"The reward is not finite in evaluation episode {episode} at step {step + 1}.")
        returns[running] += reward
        lengths[running] += 1
        if (done := terminated | truncated).any():
            failures[running] = failed
            for row in np.flatnonzero(done):
                first_and_last[running[row]].append(_bytes(observations, row))
            running, slots = running[~done], np.array(slots)[~done].tolist()
            observations, internals = observations.rows(~done), row_of(internals, ~done)
            if not slots:
                break
    if recorder:
        recorder.finish([slot for slot, has_failed in zip(numbers, failures, strict=True) if not has_failed])
    metrics = envs.episode_metrics(list(numbers))
    rows = zip(returns.tolist(), lengths.tolist(), failures.tolist(), first_and_last, metrics, strict=True)
    return [
        _Episode(total, n, len(ends) == 1, failed, hash((total, n, *ends)), own) for total, n, failed, ends, own in rows
    ]


def _bytes(observations: Observations, row: Any) -> bytes:
    return b"".join(value[row].tobytes() for value in observations.states.values())
