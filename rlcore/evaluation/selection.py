"""Evaluates a run's policy between rounds of training, keeps the best one, and scores it."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlcore.collectors.base import Collector, MetricTable
from rlcore.collectors.host import HostCollector
from rlcore.collectors.multipliers import MARGIN, widening
from rlcore.config.metrics import MetricSettings
from rlcore.envs.splits import Splits
from rlcore.envs.vector import VectorEnv
from rlcore.evaluation.episodes import Evaluator
from rlcore.evaluation.result import Evaluation
from rlcore.policy import Policy
from rlcore.progress import EPISODE_SUMS
from rlcore.seeds import Stream
from rlcore.training.checkpoint import NamedArrays
from rlcore.training.core import TrainingCore

logger = logging.getLogger("rlcore")

_MIN_EPISODES, _MIN_EPISODES_WITH_LIMITS = 3, 15
"""If a round's share of the budget pays for fewer episodes, its evaluation is skipped and later rounds get more.

A limit is on a mean over all kinds of episodes. On a few hard ones, only a policy that does nothing may keep it.
"""
SAMPLING_SHARE = 0.1
"""The fraction of the budget reserved for testing whether the best policy does better with sampled actions."""


@dataclass(frozen=True)
class Selection:
    """The state of the selection so far. It is saved in checkpoints."""

    steps: int = 0
    """The environment steps spent on selection."""
    best_returns: tuple[float, ...] = ()
    """The returns of the best policy on the first selection episodes."""
    longest: int = 0
    """The length of the longest episode in the latest evaluation."""
    sums: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The number, total return and total length of the training episodes that have ended in this round."""
    train_return: float | None = None
    train_length: float | None = None
    """The mean return and length of training episodes, from the latest round in which any ended."""
    best_safety: float = 2
    """The best policy's `safety` on the selection episodes."""
    evaluations_without_gain: int = 0

    def after_round(self) -> "Selection":
        count, total, length = self.sums
        if not count:
            return self
        return replace(self, sums=(0.0, 0.0, 0.0), train_return=total / count, train_length=length / count)


class Allowance(NamedTuple):
    episodes: int
    max_steps: int


def allowance(
    steps_left: int, rounds_left: int, length: float, max_episodes: int, least: int = _MIN_EPISODES
) -> Allowance | None:
    """The evaluation that this round can afford if episodes have this `length`, or None to skip it.

    Episodes may turn out longer, so `max_steps` caps them: every round but the last leaves at least half of the steps.
    """
    episodes = min(max_episodes, int(steps_left / (rounds_left * max(length, 1))))
    if episodes < (min(least, max_episodes) if rounds_left > 1 else 1):
        return None
    return Allowance(episodes, steps_left // min(rounds_left, 2) // episodes)


def safety(result: Evaluation, declared: Mapping[str, MetricSettings]) -> float:
    """0 if a limit is broken, and otherwise 1, 1.5 or 2, as the means keep no, a narrow or a wide margin to the limits.

    Choosing the highest return that only just keeps a limit would often deliver a policy that breaks it on new data.
    The wide margin is the one that steering aims for, and the narrow one lacks its allowance for skewness. Both shrink
    with more than 36 episodes, as the standard error does.
    """
    if not result.keeps_limits(declared):
        return 0
    level = 2.0
    for name, metric in declared.items():
        if metric.has_limit and len(set(values := result.values(name))) > 1:
            mean, deviation = result.metrics[name], float(np.std(values, ddof=1))
            narrow = deviation * min(MARGIN, 3 / math.sqrt(len(values)))
            wide = narrow * widening(np.mean((np.subtract(values, mean) / deviation) ** 3))
            kept = [metric.allows(mean - margin) and metric.allows(mean + margin) for margin in (narrow, wide)]
            level = min(level, 1 + sum(kept) / 2)
    return level


def gain(result: Evaluation, best_returns: tuple[float, ...], best_return: float) -> float:
    """Compare on the episodes that both policies have played. Format version 1 may have stored only the best mean."""
    if not (shared := min(len(result.distinct_returns), len(best_returns))):
        return result.mean - best_return
    return float(np.mean(result.distinct_returns[:shared]) - np.mean(best_returns[:shared]))


def _training_env(collector: Collector, splits: Splits) -> VectorEnv | None:
    """Asked for if only one copy can exist. The training copy is lent, or closed to make way for another split."""
    if isinstance(collector, HostCollector) and splits.selection.split == "train":
        return collector.lend_envs()
    _release_training_env(collector, splits)
    return None


def _release_training_env(collector: Collector, splits: Splits) -> None:
    is_single = splits.training.behavior.copies == "only one" and not splits.training.factory.is_instance
    if is_single and isinstance(collector, HostCollector):
        collector.release_envs()


@dataclass
class History:
    """What a checkpoint keeps of the evaluations so far."""

    evaluated_steps: int | None = None
    best_steps: int | None = None
    best_return: float | None = None
    selection: Selection = field(default_factory=Selection)


class LatestPolicy:
    """Without an environment nothing is compared. Choosing by estimates would favour the policy whose is most wrong."""

    def __init__(self, core: TrainingCore) -> None:
        self._core, self._settings, self._actor = core, core.settings.evaluation, core.algorithm.actor
        if self._settings.sample:
            self._actor = self.policy().sampling().actor
        self.history, self.best = History(), NamedArrays()
        self.best_is_stale = False
        """Whether the environment may have changed since the best policy was evaluated."""

    @property
    def is_out_of_patience(self) -> bool:
        return self.history.selection.evaluations_without_gain >= (self._core.settings.training.patience or math.inf)

    def renew_patience(self) -> None:
        self._update_selection(evaluations_without_gain=0)

    def policy(self) -> Policy:
        return Policy(self._core.interface, self._actor, self._core.arrays(self._actor.shapes))

    def best_policy(self) -> Policy:
        return Policy(self._core.interface, self._actor, self.best) if self.best else self.policy()

    def select(self) -> Evaluation | None:
        self.history.evaluated_steps = self.history.best_steps = self._core.counters.timesteps
        return None

    def reevaluate_best(self) -> None:
        return

    def _update_selection(self, **changes: Any) -> None:
        self.history.selection = replace(self.history.selection, **changes)

    def close(self) -> None:
        return


class PolicySelector(LatestPolicy):
    """Policies are compared on the validation environment, and the best one is scored on the test environment.

    The limits of `metrics` come first, as `safety` ranks them. Among equally safe policies, the return decides.
    """

    def __init__(self, core: TrainingCore, splits: Splits) -> None:
        super().__init__(core)
        self._splits, self._closed = splits, False
        self._evaluator = Evaluator(splits.selection, self._settings, partial(_training_env, core.collector, splits))

    def add_training_episodes(self, metrics: MetricTable) -> None:
        """Their lengths predict the cost of an evaluation, and their returns are compared with the score."""
        sums = np.add(self.history.selection.sums, [metrics[name].sum(dtype=float) for name in EPISODE_SUMS])
        self._update_selection(sums=tuple(sums.tolist()))

    def evaluate(self) -> Evaluation:
        self._begin_evaluation()
        result = self._play(self.policy(), Stream.SELECTION_EPISODES, self._settings.selection_episodes)
        self._keep_if_best(result)
        return result

    def select(self) -> Evaluation | None:
        """`evaluate` within this round's part of `selection_share`. None if no episodes fit, or some were cut off."""
        settings, run, steps = self._settings, self._core.settings, self._core.counters.timesteps
        if settings.selection_share is None or not steps:
            return self.evaluate()
        self._begin_evaluation()
        so_far, budget = self.history.selection, run.training.steps
        steps_left = int((1 - SAMPLING_SHARE) * settings.selection_share * budget) - so_far.steps
        rounds_left = 1 + math.ceil((budget - steps) / (settings.every or budget))
        length = min(max(so_far.longest, so_far.train_length or 2 * steps / run.count), settings.max_steps)
        least = _MIN_EPISODES_WITH_LIMITS if run.has_limits else _MIN_EPISODES
        if allowed := allowance(steps_left, rounds_left, length, settings.selection_episodes, least):
            result = self._play_within(self.policy(), *allowed)
            is_complete = not result.cut_off or allowed.max_steps >= settings.max_steps
            self._update_selection(longest=max(result.lengths) * (1 if is_complete else 2))
            # In the last round, episodes that were cut off still count if they ran as long as earlier ones did.
            is_comparable = self.history.best_steps is not None and allowed.max_steps >= so_far.longest
            if is_complete or (rounds_left == 1 and is_comparable):
                self._keep_if_best(result)
                return result if is_complete else None
        if rounds_left == 1:
            self._keep(None)
        return None

    @contextmanager
    def scoring(self) -> Iterator[Evaluator]:
        """An evaluator of the environment that gives the score. If possible, it is the one whose copies are built."""
        if self._core.settings.scoring_split == self._splits.selection.split and not self._closed:
            yield self._evaluator
            return
        self._evaluator.close()
        if not self._closed:
            _release_training_env(self._core.collector, self._splits)
        with closing(Evaluator(self._splits.scoring, self._settings)) as evaluator:
            yield evaluator

    def score(self, record: bool = False) -> Evaluation:
        count = self._settings.episodes
        with self.scoring() as evaluator:
            score = evaluator.play(self.best_policy(), Stream.SCORED_EPISODES, count, record=range(count * record))
        self._warn_if_sampling_is_better(score)
        return score

    def reevaluate_best(self) -> None:
        """A return from before a change of the environment cannot be compared with later ones."""
        if self.history.best_steps is not None:
            episodes = len(self.history.selection.best_returns) or self._settings.selection_episodes
            result = self._play(self.best_policy(), Stream.SELECTION_EPISODES, episodes)
            self.history.best_return = result.mean
            level = safety(result, self._core.settings.metrics)
            self._update_selection(best_returns=result.distinct_returns, best_safety=level)
        self.best_is_stale = False

    def _begin_evaluation(self) -> None:
        if self.best_is_stale:
            self.reevaluate_best()
        self.history.evaluated_steps = self._core.counters.timesteps
        self.history.selection = self.history.selection.after_round()

    def _keep_if_best(self, result: Evaluation) -> None:
        best_return, so_far = self.history.best_return, self.history.selection
        level = safety(result, self._core.settings.metrics)
        lead = (1.0, 0.0)
        if best_return is not None:
            lead = level - so_far.best_safety, gain(result, so_far.best_returns, best_return)
        self._update_selection(evaluations_without_gain=0 if lead > (0, 0) else so_far.evaluations_without_gain + 1)
        if lead >= (0, 0):
            self._keep(result)
            self._update_selection(best_safety=level)

    def _keep(self, result: Evaluation | None) -> None:
        self.best = self._core.learned()
        self.history.best_steps = self._core.counters.timesteps
        self.history.best_return = result.mean if result else None
        self._update_selection(best_returns=result.distinct_returns if result else ())

    def _warn_if_sampling_is_better(self, score: Evaluation) -> None:
        """Training samples its actions, and scoring does not. That may be why training earned more than the score."""
        settings, so_far = self._settings, self.history.selection.after_round()
        if score.split != "train":  # Only the selection episodes can be compared, as the others are on other data.
            score = Evaluation(so_far.best_returns or (math.inf,), (), split=score.split)
        threshold = score.interval[1] if len(score.distinct_returns) > 1 else score.mean
        if self._actor.samples or not self._actor.is_stochastic or so_far.train_return is None:
            return
        share, episodes = settings.selection_share, max(settings.selection_episodes, 2)
        left = share * self._core.settings.training.steps - so_far.steps if share else episodes * settings.max_steps
        episodes = min(episodes, int(left / max(so_far.train_length or 1, 1)))
        if (so_far.train_return > threshold or score.split != "train") and episodes > 1 and threshold < math.inf:
            sampled = self._play_within(self.best_policy().sampling(), episodes, int(left // episodes))
            if not sampled.cut_off and sampled.interval[0] > threshold:
                logger.warning(
                    f"This policy does clearly better when it samples its actions: it earns {sampled.mean:.4g} on the "
                    f"selection episodes, against {score.mean:.4g}. Set evaluation.sample to true."
                )

    def _play(self, policy: Policy, stream: Stream, episodes: int, max_steps: int | None = None) -> Evaluation:
        if not self._closed:
            return self._evaluator.play(policy, stream, episodes, max_steps)
        with closing(Evaluator(self._splits.selection, self._settings)) as own:
            return own.play(policy, stream, episodes, max_steps)

    def _play_within(self, policy: Policy, episodes: int, max_steps: int) -> Evaluation:
        """Selection episodes that count towards `evaluation.selection_share`."""
        before, limit = self._evaluator.steps, max_steps if max_steps < self._settings.max_steps else None
        result = self._play(policy, Stream.SELECTION_EPISODES, episodes, limit)
        self._update_selection(steps=self.history.selection.steps + self._evaluator.steps - before)
        return result

    def close(self) -> None:
        """Later evaluations build and close their own environments."""
        self._closed = True
        self._evaluator.close()
