"""The evidence on a policy: its return and metrics beside those of its baselines and the champion, and its limits."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np

from flows.analysis.statistics import Interval, mean_interval, paired_interval
from rlcore.config.metrics import MetricSettings
from rlcore.config.run import Split
from rlcore.evaluation.result import Estimate, Evaluation, broken_limits, sample_size

Role = Literal["policy", "baseline", "reference", "champion"]
"""The gate requires a win over each `baseline`. A `reference`, random or constant actions, is only shown."""

_LOWEST_RETURNS, _WORST_FOR_A_LIMIT, _MOST_EPISODES = 3, 2, 9


@dataclass(frozen=True)
class Played:
    """What something earned on the policy's episodes, or why it could not play them."""

    role: Role
    description: str
    result: Evaluation | str


@dataclass(frozen=True)
class Summary:
    """The means of a policy or of one of its rivals. An interval is None if there was only one episode."""

    role: Role
    description: str
    error: str | None = None
    episodes: int = 0
    cut_off: int = 0
    return_mean: float = math.nan
    return_std: float = math.nan
    return_interval: Interval | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    metric_intervals: dict[str, Interval | None] = field(default_factory=dict)
    broken_limits: tuple[str, ...] = ()
    difference: float | None = None
    """The policy's mean return minus this one's, on the episodes that both played."""
    difference_interval: Interval | None = None


@dataclass(frozen=True)
class Limit:
    metric: str
    rule: str
    """Such as `at most 2`."""
    status: Literal["kept", "not clearly kept", "broken"]
    """It is kept if the whole interval of the mean is within it, and broken if the mean is not."""
    finding: str


@dataclass(frozen=True)
class Episode:
    number: int
    worst_in: str
    total_reward: float
    length: int
    metrics: dict[str, float | None]
    rivals: dict[str, float]
    """The returns of the baselines and the champion on this episode."""


@dataclass(frozen=True)
class Evidence:
    split: Split
    environment: str
    data_files: dict[str, str]
    """The hash of each file that the environment read."""
    confidence: float
    policy: Summary
    baselines: dict[str, Summary]
    champion: Summary | None
    reductions: dict[str, str]
    """The `reduce` of each declared metric. The others are last values."""
    limits: tuple[Limit, ...]
    worst_episodes: tuple[Episode, ...]

    @property
    def limits_met(self) -> bool:
        return not self.policy.broken_limits

    @property
    def caveat(self) -> str | None:
        """A warning if the environment reads data, and the score is not on unseen data."""
        if not self.data_files or self.split == "test":
            return None
        seen = "the training data" if self.split == "train" else "the validation data, which also chose the policy"
        return f"The score is on {seen}. For a score on unseen data, set evaluation.test."

    def to_json(self) -> dict[str, Any]:
        """The keys that commands print."""
        baselines = {name: asdict(each) for name, each in self.baselines.items()}
        return {
            "split": self.split,
            "metrics": self.policy.metrics,
            "baselines": baselines,
            "limits_met": self.limits_met,
        }


@dataclass(frozen=True)
class LogEvidence:
    """What a log says about a policy that has learned from it."""

    estimate: Estimate
    steps: int
    left_out: str | None
    files: dict[str, str]
    """The hash of each."""


def weigh(
    score: Evaluation,
    rivals: Mapping[str, Played],
    declared: Mapping[str, MetricSettings],
    confidence: float = 0.95,
    environment: str = "",
    data_files: Mapping[str, str] | None = None,
) -> Evidence:
    """The evidence from a policy's `score` and from its `rivals` on the same episodes."""
    policy = _summary(Played("policy", "", score), declared, confidence)
    others = {name: _with_difference(score, each, declared, confidence) for name, each in rivals.items()}
    shown = {n: x.result for n, x in rivals.items() if x.role != "reference" and isinstance(x.result, Evaluation)}
    return Evidence(
        score.split,
        environment,
        dict(data_files or {}),
        confidence,
        policy,
        {name: each for name, each in others.items() if each.role != "champion"},
        next((each for each in others.values() if each.role == "champion"), None),
        {name: metric.reduce or "last" for name, metric in declared.items()},
        tuple(_limit(name, metric, score, policy) for name, metric in declared.items() if metric.has_limit),
        _worst_episodes(score, shown, declared),
    )


def _summary(played: Played, declared: Mapping[str, MetricSettings], confidence: float) -> Summary:
    if isinstance(result := played.result, str):
        return Summary(played.role, played.description, error=result)
    count, means = len(result.distinct_returns), result.checked_metrics(declared)
    share = sample_size(count, result) / count

    def interval(name: str) -> Interval | None:
        values = result.values(name)
        is_known = math.isfinite(means[name]) and len(values) * share > 1
        return mean_interval(values, confidence, max(2, len(values) * share)) if is_known else None

    return Summary(
        played.role,
        played.description,
        episodes=count,
        cut_off=result.cut_off,
        return_mean=result.mean,
        return_std=result.std,
        return_interval=result.interval_at(confidence) if count * share > 1 else None,
        metrics=means,
        metric_intervals={name: interval(name) for name in means},
        broken_limits=tuple(broken_limits(means, declared)),
    )


def _with_difference(
    score: Evaluation, played: Played, declared: Mapping[str, MetricSettings], confidence: float
) -> Summary:
    summary, other = _summary(played, declared, confidence), played.result
    if isinstance(other, str):
        return summary
    fewer, more = sorted(len(each.distinct_returns) for each in (score, other))
    # A stochastic policy gives new samples even on a repeated episode.
    count = fewer if fewer > 1 else min(more, len(other.returns))
    ours, theirs, size = score.returns[:count], other.returns[:count], sample_size(count, score, other)
    interval = paired_interval(ours, theirs, confidence, size) if size > 1 else None
    return replace(
        summary, episodes=count, difference=float(np.mean(ours) - np.mean(theirs)), difference_interval=interval
    )


def _limit(name: str, metric: MetricSettings, score: Evaluation, policy: Summary) -> Limit:
    values, mean, interval = score.values(name), policy.metrics[name], policy.metric_intervals[name]
    if lacking := policy.episodes - sum(not math.isnan(value) for value in values):
        return Limit(name, metric.limit, "broken", f"is missing or NaN in {lacking} of {policy.episodes} episodes")
    finding = f"is {mean:.4g}"
    finding += f" (interval {interval[0]:.4g} to {interval[1]:.4g}, {policy.episodes} episodes)" if interval else ""
    if not metric.allows(mean):
        return Limit(name, metric.limit, "broken", finding)
    # No number of episodes proves "never". So a limit of 0 is kept by a metric that is 0 in all of them.
    is_always_at_limit = set(values) in ({metric.at_most}, {metric.at_least})
    is_clear = is_always_at_limit or interval is None or all(map(metric.allows, interval))
    return Limit(name, metric.limit, "kept" if is_clear else "not clearly kept", finding)


def _worst_episodes(
    score: Evaluation, rivals: Mapping[str, Evaluation], declared: Mapping[str, MetricSettings]
) -> tuple[Episode, ...]:
    """Those with the lowest returns, and those that are furthest beyond each limit."""
    count = len(score.distinct_returns)
    chosen = dict.fromkeys(np.argsort(score.distinct_returns, kind="stable")[:_LOWEST_RETURNS].tolist(), "return")
    for name, metric in declared.items():
        values = np.array(score.episode_metrics.get(name, ())[:count], float)
        beyond = [number for number, value in enumerate(values) if not metric.allows(value)]
        distance = np.nan_to_num(np.abs(values - (metric.at_most or metric.at_least or 0)), nan=math.inf)
        beyond.sort(key=distance.__getitem__, reverse=True)
        chosen |= dict.fromkeys(beyond[:_WORST_FOR_A_LIMIT], name)
    return tuple(
        Episode(
            number,
            reason,
            score.returns[number],
            score.lengths[number] if score.lengths else 0,
            {name: values[number] for name, values in score.episode_metrics.items()},
            {name: each.returns[number] for name, each in rivals.items()},
        )
        for number, reason in list(chosen.items())[:_MOST_EPISODES]
    )
