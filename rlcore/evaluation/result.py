"""The result of playing some episodes."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from rlcore.config.metrics import MetricSettings
from rlcore.config.run import Split

if TYPE_CHECKING:
    from rlcore.evaluation.trajectories import Trajectory


@dataclass(frozen=True)
class Evaluation:
    """The undiscounted return, the length and the metrics of each episode."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut_off: int = 0
    """How many episodes were stopped at `max_steps`."""
    repeats: int = field(default=0, compare=False)
    """How many of the last episodes repeat earlier ones because the environment ran out. Statistics omit them."""
    dropped: int = field(default=0, compare=False)
    """How many episodes ended in an error and were replaced, under `environment.on_error: restart`."""
    episode_metrics: Mapping[str, tuple[float | None, ...]] = field(default_factory=dict, compare=False, repr=False)
    """For each number in `info`, its value in each episode. It is None where an episode did not have it."""
    split: Split = field(default="train", compare=False)
    """Which of a run's environments the episodes were played on."""
    identities: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """Equal for equal episodes. It is set only if the episodes are drawn from validation or test data."""
    trajectories: Mapping[int, "Trajectory"] = field(default_factory=dict, compare=False, repr=False)
    """The steps of the episodes that were recorded, by their number."""

    @property
    def distinct_returns(self) -> tuple[float, ...]:
        """The returns without the repeated episodes."""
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
        return self.interval_at(0.95)

    def interval_at(self, confidence: float) -> tuple[float, float]:
        from scipy.special import stdtrit

        count = sample_size(len(self.distinct_returns), self)
        half = float(stdtrit(count - 1, (1 + confidence) / 2)) * self.std / math.sqrt(count) if count > 1 else math.inf
        return self.mean - half, self.mean + half

    def values(self, metric: str) -> list[float]:
        """A metric's values in the distinct episodes that have it."""
        return [x for x in self.episode_metrics.get(metric, ())[: len(self.distinct_returns)] if x is not None]

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric over the episodes that have it."""
        return {name: mean_of(self.values(name)) for name in self.episode_metrics}

    def checked_metrics(self, declared: Mapping[str, MetricSettings]) -> dict[str, float]:
        """`metrics`, with NaN for each metric with a limit that any episode lacks."""
        count = len(self.distinct_returns)
        lacking = [name for name, metric in declared.items() if metric.has_limit and len(self.values(name)) < count]
        return self.metrics | dict.fromkeys(lacking, math.nan)

    def keeps_limits(self, declared: Mapping[str, MetricSettings]) -> bool:
        return not broken_limits(self.checked_metrics(declared), declared)


@dataclass(frozen=True)
class Estimate:
    """A policy's return as a log lets it be estimated. Unless it is `reliable`, it is only a guess."""

    return_mean: float
    return_interval: tuple[float, float]
    logged_return: float
    """The mean of the same held-out episodes."""
    difference_interval: tuple[float, float]
    """The 95% interval of the policy's return minus the logged one."""
    method: str
    reliable: bool
    why: str
    episodes: int

    @property
    def is_known(self) -> bool:
        """False if there were too few episodes for any figure, or if the fits diverged."""
        return math.isfinite(self.return_mean)


def mean_of(values: list[float]) -> float:
    """Exact for equal values, so that a metric that is always at its limit keeps it."""
    return values[0] if len(set(values)) == 1 else sum(values) / len(values) if values else math.nan


def broken_limits(means: Mapping[str, float], declared: Mapping[str, MetricSettings]) -> list[str]:
    """A phrase for each limit that these means break. A metric that is missing or NaN breaks its limit."""
    found = {name: means.get(name, math.nan) for name in declared}
    return [
        f"{name} is {'missing or NaN' if math.isnan(mean) else f'{mean:.4g}'}, and must be {declared[name].limit}"
        for name, mean in found.items()
        if not declared[name].allows(mean)
    ]


def sample_size(count: int, *evaluations: Evaluation) -> float:
    """How many independent episodes the first `count` of these paired evaluations are worth.

    Episodes that are drawn from a data set recur, and a recurrence says nothing new about unseen data. This is Kish's
    effective sample size, in which each different episode is weighted by how often it was drawn.
    """
    if not all(each.identities for each in evaluations):
        return count
    draws = Counter(zip(*(each.identities[:count] for each in evaluations), strict=True)).values()
    return max(count**2 / sum(times**2 for times in draws), min(len(draws), 2))
