"""Turns runs into ranked groups of seeds, separately for each environment."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from flows.analysis.scores import MIN_SEEDS, Verdict, chance_of_improvement, iqm, iqm_interval, verdict
from flows.experiment.groups import Group, saw_the_same_files
from rlcore.config.metrics import MetricSettings
from rlcore.evaluation.result import broken_limits, mean_of

State = Literal["finished", "failed", "stopped", "running", "unscored"]
_MOST_METRICS = 6


@dataclass(frozen=True)
class Result:
    """What a comparison needs to know about one run."""

    run_id: str
    group: Group
    seed: int
    state: State
    """A run whose score is not finite has `failed`. One of the user's own loop or from a log may be `unscored`."""
    score: float
    steps: int
    seconds: float | None
    curve: str
    """The learning curve, as JSON pairs of step and return."""
    params: dict[str, str]
    start_time: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    """The return of each, on the episodes of the score."""


@dataclass(frozen=True)
class GroupSummary:
    """A group's row in the table. The counts are numbers of seeds."""

    name: str
    environment: str
    settings: dict[str, str]
    """The settings in which the groups on this environment differ."""
    seeds: int
    """How many have finished with a score."""
    failed: int
    stopped: int
    running: int
    unscored: int
    repeats: int
    """Further runs of the same seeds. They add no evidence, so only a seed's latest finished run counts."""
    return_iqm: float | None
    return_interval: tuple[float, float] | None
    returns: tuple[float, ...]
    run_ids: tuple[str, ...]
    steps: int
    train_seconds: float | None
    """The median."""
    metrics: dict[str, float]
    """Means over the seeds."""
    broken_limits: tuple[str, ...]
    chance_to_beat_leader: float | None = None

    @property
    def not_counted(self) -> str:
        """The runs that do not count, in words."""
        counts = {kind: getattr(self, kind) for kind in ("failed", "stopped", "running", "unscored")}
        return ", ".join(f"{count} {kind}" for kind, count in (counts | {"repeated": self.repeats}).items() if count)


@dataclass(frozen=True)
class Ranking:
    environment: str
    digest: str
    groups: tuple[GroupSummary, ...]
    """The best first."""
    verdict: Verdict
    example_run: str
    fingerprint: str = ""
    settings_digest: str = ""
    """Rankings that share this differ only in the environment's code or data."""
    random_return: float | None = None
    changes: str | None = None
    """What has changed in the code or data since the next older ranking with the same `settings_digest`."""
    baselines: dict[str, float] = field(default_factory=dict)
    """The returns of the baselines other than random actions, from the latest run that has them."""
    has_limits: bool = False

    @property
    def metric_names(self) -> list[str]:
        """Those that a table has room for."""
        return list(dict.fromkeys(name for group in self.groups for name in group.metrics))[:_MOST_METRICS]


def rank(results: Iterable[Result]) -> list[Ranking]:
    """One ranking for each environment. `results` must come latest first, and the rankings then do too."""
    environments = _grouped(_with_fingerprints(list(results)), _environment_key)
    groups = _grouped((result for own in environments.values() for result in own), _group_key)
    labels = _unique_names({digest: own[0].group.environment for digest, own in environments.items()})
    names = _unique_names({digest: own[0].group.name for digest, own in groups.items()})
    return [_ranking(labels[digest], own, names) for digest, own in environments.items()]


def _with_fingerprints(results: list[Result]) -> list[Result]:
    """Give a run without a fingerprint its environment's oldest one whose files were all written before it began."""
    known: dict[str, dict[str, float]] = defaultdict(dict)
    for group in (result.group for result in reversed(results) if result.group.fingerprint):
        known[group.environment_digest].setdefault(group.fingerprint, group.modified)

    def completed(result: Result) -> Result:
        own = known[result.group.environment_digest].items()
        found = next((digest for digest, modified in own if saw_the_same_files(result.start_time, modified)), "")
        return replace(result, group=replace(result.group, fingerprint=found))

    return [result if result.group.fingerprint else completed(result) for result in results]


def _environment_key(result: Result) -> str:
    return result.group.key(result.group.environment_digest)


def _group_key(result: Result) -> str:
    return result.group.key(result.group.digest)


def _grouped(results: Iterable[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    parts = defaultdict(list)
    for result in results:
        parts[key(result)].append(result)
    return parts


def _unique_names(names: dict[str, str]) -> dict[str, str]:
    uses = Counter(names.values())
    return {digest: name if uses[name] == 1 else f"{name} #{digest[:6]}" for digest, name in names.items()}


def _ranking(environment: str, results: list[Result], names: dict[str, str]) -> Ranking:
    groups = _grouped(results, _group_key)
    settings = _differing([own[0] for own in groups.values()])
    # Each metric has the latest declaration with a limit, or else the latest. That holds for all groups.
    declarations = [(name, MetricSettings(**each)) for run in results for name, each in run.group.metrics.items()]
    declared: dict[str, MetricSettings] = {}
    for name, metric in sorted(declarations, key=lambda pair: not pair[1].has_limit):
        declared.setdefault(name, metric)
    rows = [
        _summary(names[digest], environment, shown, own, declared)
        for (digest, own), shown in zip(groups.items(), settings, strict=True)
    ]
    rows.sort(key=lambda x: (x.return_iqm is None, bool(x.broken_limits), -(x.return_iqm or 0), -x.seeds, x.name))
    for place, each in enumerate(rows):
        if place and each.seeds:
            rows[place] = replace(each, chance_to_beat_leader=chance_of_improvement(each.returns, rows[0].returns))
    baselines = dict(next((run.baselines for run in results if run.baselines), {}))
    latest = results[0]
    digests = latest.group.fingerprint, latest.group.environment_digest
    ranking = Ranking(environment, _environment_key(latest), tuple(rows), _verdict(rows), latest.run_id, *digests)
    has_limits = any(metric.has_limit for metric in declared.values())
    return replace(ranking, random_return=baselines.pop("random", None), baselines=baselines, has_limits=has_limits)


def _verdict(rows: Sequence[GroupSummary]) -> Verdict:
    """A group that breaks a limit takes no part."""
    scored = {each.name: each.returns for each in rows if each.seeds and not each.broken_limits}
    breakers = [each for each in rows if each.broken_limits]
    if breakers and not scored:
        return Verdict(
            "limits broken", None, f"No group keeps the limits. For the best, {breakers[0].broken_limits[0]}."
        )
    if breakers and len(scored) == 1 and rows[0].seeds >= MIN_SEEDS:
        outcome = Verdict("winner", rows[0].name, f"{rows[0].name} is the only group that keeps the limits.")
    elif breakers and len(scored) == 1:
        outcome = Verdict("too few seeds", None, f"Only {rows[0].name} keeps the limits, on under {MIN_SEEDS} seeds.")
    elif len(rows) > 1 >= len(scored):
        outcome = Verdict("too few seeds", None, "Fewer than two groups have a finished run.")
    else:
        outcome = verdict(scored, {each.name: each.failed for each in rows})
    notes = (f" {each.name} cannot win, as its {each.broken_limits[0]}." for each in breakers[:3])
    return replace(outcome, why=outcome.why + "".join(notes))


def _differing(examples: Sequence[Result]) -> list[dict[str, str]]:
    """For one run of each group, its values of the settings in which the groups differ."""
    keys = dict.fromkeys(key for example in examples for key in example.group.changes if key != "training.steps")
    differing = [key for key in keys if len({example.group.changes.get(key) for example in examples}) > 1]
    return [{key: value for key in differing if (value := _value(example, key)) is not None} for example in examples]


def _value(example: Result, key: str) -> str | None:
    params = example.params
    if f"{key}.initial" in params and key not in example.group.changes:
        return f"{params[f'{key}.type']} from {params[f'{key}.initial']}"
    return example.group.changes.get(key, params.get(key))


def _summary(
    name: str, environment: str, settings: dict[str, str], results: list[Result], declared: Mapping[str, MetricSettings]
) -> GroupSummary:
    counted: dict[int, Result] = {}
    for result in sorted(results, key=lambda result: result.state != "finished"):
        counted.setdefault(result.seed, result)
    states = Counter(result.state for result in counted.values())
    finished = [counted[seed] for seed in sorted(counted) if counted[seed].state == "finished"]
    returns = tuple(result.score for result in finished)
    seconds = [result.seconds for result in finished if result.seconds is not None]
    metrics = {}
    for key in dict.fromkeys([*declared, *(key for result in finished for key in result.metrics)] if finished else []):
        # Values that were reduced in another way than the declared one mean something else, and count as missing.
        own, wanted = results[0].group.metrics.get(key, {}), declared.get(key, MetricSettings())
        is_comparable = own.get("reduce", "last") == (wanted.reduce or "last")
        metrics[key] = mean_of([each.metrics.get(key, math.nan) for each in finished] if is_comparable else [])
    return GroupSummary(
        name,
        environment,
        settings,
        seeds=len(finished),
        failed=states["failed"],
        stopped=states["stopped"],
        running=states["running"],
        unscored=states["unscored"],
        repeats=len(results) - len(counted),
        return_iqm=float(iqm(returns)) if returns else None,
        return_interval=iqm_interval(returns),
        returns=returns,
        run_ids=tuple(result.run_id for result in finished),
        steps=round(statistics.median(result.steps for result in finished or results)),
        train_seconds=statistics.median(seconds) if seconds else None,
        metrics=metrics,
        broken_limits=tuple(broken_limits(metrics, declared)) if finished else (),
    )
