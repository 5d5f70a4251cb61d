"""Turns runs into ranked groups, for each environment apart."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from flows.comparison.evidence import Verdict, chance_of_improvement, iqm, iqm_interval, verdict
from flows.experiment.groups import digest as digest_of
from flows.tracking.fingerprints import saw_the_same_files
from flows.tracking.results import Result


@dataclass(frozen=True)
class Standing:
    """A group's line in the table. The counts are of seeds."""

    name: str
    environment: str
    settings: dict[str, str]
    """Those in which the environment's groups differ."""
    seeds: int
    """That have finished with a score."""
    failed: int
    stopped: int
    running: int
    unscored: int
    repeats: int
    """Further runs of the same seeds. They are no new evidence, so one counts: the latest that finished."""
    return_iqm: float | None
    return_interval: tuple[float, float] | None
    returns: tuple[float, ...]
    run_ids: tuple[str, ...]
    steps: int
    train_seconds: float | None
    """The median."""
    chance_to_beat_leader: float | None = None

    @property
    def mishaps(self) -> str:
        """The runs that have no score, in words."""
        counts = {kind: getattr(self, kind) for kind in ("failed", "stopped", "running", "unscored")}
        return ", ".join(f"{count} {kind}" for kind, count in (counts | {"repeated": self.repeats}).items() if count)


@dataclass(frozen=True)
class Ranking:
    environment: str
    digest: str
    groups: tuple[Standing, ...]
    """The best first."""
    verdict: Verdict
    example_run: str
    fingerprint: str = ""
    settings_digest: str = ""
    """Tables that share this differ in the environment's code or data alone."""
    random_return: float | None = None
    changes: str | None = None
    """What has changed in those since the next older such table."""


def rank(results: Iterable[Result]) -> list[Ranking]:
    """`results` come with the latest first, and so do the environments."""
    environments = _by(_with_fingerprints(list(results)), _environment_key)
    groups = _by((result for own in environments.values() for result in own), _group_key)
    labels = _distinct({digest: own[0].group.environment for digest, own in environments.items()})
    names = _distinct({digest: own[0].group.name for digest, own in groups.items()})
    return [_ranking(labels[digest], own, names) for digest, own in environments.items()]


def _with_fingerprints(results: list[Result]) -> list[Result]:
    """A run that has none gets the oldest one of its environment whose files were all written before it began."""
    known: dict[str, dict[str, float]] = defaultdict(dict)
    for group in (result.group for result in reversed(results) if result.group.fingerprint):
        known[group.environment_digest].setdefault(group.fingerprint, group.modified)

    def completed(result: Result) -> Result:
        own = known[result.group.environment_digest].items()
        found = next((digest for digest, modified in own if saw_the_same_files(result.start_time, modified)), "")
        return replace(result, group=replace(result.group, fingerprint=found))

    return [result if result.group.fingerprint else completed(result) for result in results]


def _environment_key(result: Result) -> str:
    return _with_fingerprint(result.group.environment_digest, result.group.fingerprint)


def _group_key(result: Result) -> str:
    return _with_fingerprint(result.group.digest, result.group.fingerprint)


@cache
def _with_fingerprint(settings: str, fingerprint: str) -> str:
    return digest_of([settings, fingerprint]) if fingerprint else settings


def _by(results: Iterable[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    parts = defaultdict(list)
    for result in results:
        parts[key(result)].append(result)
    return parts


def _distinct(names: dict[str, str]) -> dict[str, str]:
    uses = Counter(names.values())
    return {digest: name if uses[name] == 1 else f"{name} #{digest[:6]}" for digest, name in names.items()}


def _ranking(environment: str, results: list[Result], names: dict[str, str]) -> Ranking:
    groups = _by(results, _group_key)
    settings = _differing([own[0] for own in groups.values()])
    standings = [
        _standing(names[digest], environment, shown, own)
        for (digest, own), shown in zip(groups.items(), settings, strict=True)
    ]
    standings.sort(key=lambda each: (each.return_iqm is None, -(each.return_iqm or 0), -each.seeds, each.name))
    scored = {each.name: each.returns for each in standings if each.seeds}
    for place, each in enumerate(standings[1 : len(scored)], 1):
        chance = chance_of_improvement(each.returns, standings[0].returns)
        standings[place] = replace(each, chance_to_beat_leader=chance)
    outcome = verdict(scored, {each.name: each.failed for each in standings})
    if len(standings) > 1 >= len(scored):
        outcome = Verdict("too few seeds", None, "Fewer than two groups have a finished run.")
    latest = results[0]
    digests = latest.group.fingerprint, latest.group.environment_digest
    return Ranking(environment, _environment_key(latest), tuple(standings), outcome, latest.run_id, *digests)


def _differing(examples: Sequence[Result]) -> list[dict[str, str]]:
    """A group that has not changed a key shows the value that it ran with, if it has that setting."""
    keys = dict.fromkeys(key for example in examples for key in example.group.changes if key != "training.steps")
    common = [
        key
        for key in keys
        if all(example.group.changes.get(key) == examples[0].group.changes.get(key) for example in examples)
    ]
    return [
        {key: value for key in keys if key not in common and (value := _value(example, key)) is not None}
        for example in examples
    ]


def _value(example: Result, key: str) -> str | None:
    params = example.params
    if f"{key}.initial" in params and key not in example.group.changes:
        return f"{params[f'{key}.type']} from {params[f'{key}.initial']}"
    return example.group.changes.get(key, params.get(key))


def _standing(name: str, environment: str, settings: dict[str, str], results: list[Result]) -> Standing:
    counted: dict[int, Result] = {}
    for result in sorted(results, key=lambda result: result.state != "finished"):
        counted.setdefault(result.seed, result)
    states = Counter(result.state for result in counted.values())
    finished = [counted[seed] for seed in sorted(counted) if counted[seed].state == "finished"]
    returns = tuple(result.score for result in finished)
    seconds = [result.seconds for result in finished if result.seconds is not None]
    return Standing(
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
    )
