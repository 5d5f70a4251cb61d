"""The history of who became champion and why. It is kept in tags of the registered model that the UI hides.

The registry has no transactions. So a decision is first written as pending, then carried out, and then written as done.
If its process is killed in between, the decision counts exactly if the champion alias was set.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from filelock import FileLock, Timeout
from mlflow import MlflowException
from pydantic import TypeAdapter

from flows.analysis.statistics import Sample
from flows.support.failures import Failure
from flows.support.home import home_folder, short_hash
from flows.support.wording import figures
from flows.tracking.registry import CHAMPION, Version
from flows.tracking.store import Store, if_exists

_DECISION = "mlflow.rlcore.decision."
_FIGURES = "mlflow.rlcore.figures."
"""A decision's metrics and baselines, in as many tags as they need. They are written before the decision."""
_TAG_LENGTH = 5000
_BASELINE = "mlflow.rlcore.baseline"
_FAILURE = "mlflow.rlcore.failure."
_MOST_FAILURES = 100
Verdict = Literal["first", "promoted", "forced", "refused", "rolled back", "not carried out"]
_OUTCOMES = {
    "first": "became the first champion",
    "promoted": "became champion",
    "forced": "became champion by force, although the gate refused it",
    "refused": "was refused as champion",
    "rolled back": "was champion, and has been rolled back",
}


@dataclass(frozen=True)
class Baseline:
    """What a champion earned on an environment, for the monitor to compare with."""

    version: int
    environment: str
    """A digest of its settings."""
    returns: Sample
    decision: int
    """The number of the latest decision when this was measured."""


@dataclass(frozen=True)
class Decision:
    number: int
    time: str
    verdict: Verdict
    why: str
    champion_version: int | None
    """The champion after the decision."""
    previous_version: int | None
    challenger_version: int | None
    champion_return: float | None = None
    """The previous champion's mean return, on the same episodes as the challenger's."""
    challenger_return: float | None = None
    difference_interval: tuple[float, float] | None = None
    margin: float | None = None
    confidence: float | None = None
    episodes: int | None = None
    baseline: Baseline | None = None
    reason: str = ""
    """What asked for the decision, such as a schedule or the monitor."""
    request: str | None = None
    """A digest of a retraining's parameters."""
    began: float | None = None
    """When that retraining began, in seconds since 1970."""
    flow_run_id: str | None = None
    split: str | None = None
    limits_met: bool | None = None
    changes: str | None = None
    """What differs between the champion and the challenger, in words."""
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The challenger's metrics and baselines, as `Evidence.to_json` gives them."""

    @property
    def promoted(self) -> bool:
        return self.verdict in ("first", "promoted", "forced")

    @property
    def outcome(self) -> str:
        """What follows "Version 3" in a sentence."""
        return _OUTCOMES[self.verdict]

    @property
    def was_carried_out(self) -> bool:
        return self.verdict != "not carried out"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"promoted": self.promoted}


def _tags(store: Store, name: str) -> dict[str, str]:
    registered = if_exists(lambda: store.client.get_registered_model(name))
    return dict(registered.tags) if registered else {}


def _read(store: Store, name: str) -> list[tuple[Decision, bool]]:
    """The decisions, oldest first, each with whether it was carried out but is still marked as pending."""
    registered = if_exists(lambda: store.client.get_registered_model(name))
    tags, alias = (registered.tags, registered.aliases.get(CHAMPION)) if registered else ({}, None)
    records = [json.loads(text) for key, text in sorted(tags.items()) if key.startswith(_DECISION)]
    written = [TypeAdapter(Decision).validate_python(record | _figures(tags, record)) for record in records]
    champions_after = [*(decision.previous_version for decision in written[1:]), alias and int(alias)]
    found = []
    for index, (record, decision, champion) in enumerate(zip(records, written, champions_after, strict=False)):
        is_pending = record.get("pending", False)
        if champion != decision.champion_version != decision.previous_version:
            if "pending" not in record:  # Format version 1: only the version's verdict tag shows completion.
                is_overwritten = _subject(decision) in map(_subject, written[index + 1 :])
                is_pending = is_overwritten or not _is_shown(store, name, decision)
            decision = _not_carried_out(decision) if is_pending else decision
        found.append((decision, is_pending and decision.was_carried_out))
    return found


def _figures(tags: Mapping[str, str], record: Mapping[str, Any]) -> dict[str, Any]:
    keys = (f"{_FIGURES}{record['number']:08d}.{part}" for part in range(record.get("figure_tags", 0)))
    with suppress(ValueError):
        return json.loads("".join(tags.get(key, "") for key in keys))
    return {}


def _figure_tags(decision: Decision) -> dict[str, str]:
    own = {"metrics": decision.metrics, "baselines": decision.baselines}
    text = json.dumps(own) if any(own.values()) else ""
    parts = [text[start : start + _TAG_LENGTH] for start in range(0, len(text), _TAG_LENGTH)]
    return {f"{_FIGURES}{decision.number:08d}.{index}": part for index, part in enumerate(parts)}


def _subject(decision: Decision) -> str:
    return str(decision.challenger_version or decision.previous_version)


def _is_shown(store: Store, name: str, decision: Decision) -> bool:
    version = if_exists(lambda: store.client.get_model_version(name, _subject(decision)))
    return version is None or version.tags.get("verdict") == decision.verdict


def _not_carried_out(decision: Decision) -> Decision:
    why = (
        f"Its process ended before version {decision.champion_version} got the alias. "
        f"The verdict would have been {decision.verdict!r}."
    )
    return replace(
        decision, verdict="not carried out", why=why, champion_version=decision.previous_version, baseline=None
    )


def history(store: Store, name: str) -> list[Decision]:
    """Oldest first."""
    return [decision for decision, _ in _read(store, name)]


@contextmanager
def locked(store: Store, name: str, wait: bool = True) -> Iterator[None]:
    """Hold this home's lock on the name's decisions, and first complete any whose process died after setting the alias.

    A pending decision whose alias is not set is left alone: another machine may be about to carry it out.
    """
    with FileLock(home_folder("locks") / f"decide-{short_hash(name)}.lock", blocking=wait):
        for decision, is_pending in _read(store, name):
            if is_pending:
                _finish(store, name, decision)
        yield


def settle(store: Store, name: str) -> None:
    """Complete interrupted decisions, unless another process holds the lock or the store is read-only for this user."""
    with suppress(Timeout, MlflowException), locked(store, name, wait=False):
        pass


def write(store: Store, name: str, decision: Decision, pending: bool = False) -> None:
    record = asdict(replace(decision, metrics={}, baselines={}))
    text = json.dumps(record | {"pending": pending, "figure_tags": len(_figure_tags(decision))}, ensure_ascii=False)
    store.client.set_registered_model_tag(name, f"{_DECISION}{decision.number:08d}", text)


def enact(store: Store, name: str, decision: Decision) -> None:
    """Record a decision, move the champion alias, and tag the version concerned with the verdict."""
    for key, part in _figure_tags(decision).items():
        store.client.set_registered_model_tag(name, key, part)
    write(store, name, decision, pending=True)
    if decision.champion_version != decision.previous_version:
        store.client.set_registered_model_alias(name, CHAMPION, str(decision.champion_version))
    _finish(store, name, decision)


def _finish(store: Store, name: str, decision: Decision) -> None:
    shown: dict[str, Any] = {"verdict": decision.verdict, "verdict_why": decision.why}
    shown |= {"verdict_metrics": figures(decision.metrics)} if decision.metrics else {}
    for key in ("champion_return", "challenger_return"):
        if (value := getattr(decision, key)) is not None and math.isfinite(value):
            shown[key] = f"{value:.6g}"
    for key, value in shown.items():
        if_exists(lambda: store.client.set_model_version_tag(name, _subject(decision), key, value))  # noqa: B023
    write(store, name, decision)


def latest_on(store: Store, version: Version) -> Decision | None:
    """The latest decision in which the version was the challenger."""
    own = [each for each in history(store, version.name) if each.challenger_version == version.number]
    return own[-1] if own else None


def failures(store: Store, name: str) -> list[Failure]:
    """The latest retrainings that failed before their verdict, oldest first."""
    return failures_in(_tags(store, name))


def failures_in(tags: Mapping[str, str]) -> list[Failure]:
    return [Failure(**json.loads(tags[key])) for key in sorted(tags) if key.startswith(_FAILURE)]


def write_failure(store: Store, name: str, failure: Failure) -> None:
    """Record a failed retraining, and drop the oldest records. Does nothing if the name has no registered model."""
    key = f"{_FAILURE}{re.sub(r'[^0-9]', '', failure.time)}.{failure.flow_run_id}"
    if_exists(lambda: store.client.set_registered_model_tag(name, key, json.dumps(asdict(failure))))
    for old in sorted(key for key in _tags(store, name) if key.startswith(_FAILURE))[:-_MOST_FAILURES]:
        store.client.delete_registered_model_tag(name, old)


def lineage(decisions: Sequence[Decision], champion: Version | None) -> list[int]:
    """The past champions that rollbacks can return to, oldest first, and last the present one, even if set by hand."""
    line: list[int] = []

    def reach(version: int | None) -> None:
        if version is not None and line[-1:] != [version]:
            line.append(version)

    for decision in decisions:
        reach(decision.previous_version)
        if decision.verdict == "rolled back":
            line.pop()
            while line and line[-1] != decision.champion_version:
                line.pop()
        reach(decision.champion_version)
    reach(champion.number if champion else None)
    return line


def baselines(store: Store, name: str, champion: Version) -> list[Baseline]:
    """The present champion's baselines since it last became champion, latest first."""
    decisions = history(store, name)
    since = max((d.number for d in decisions if d.champion_version != d.previous_version), default=0)
    found = [decision.baseline for decision in decisions if decision.baseline]
    if text := _tags(store, name).get(_BASELINE):
        found.append(TypeAdapter(Baseline).validate_json(text))
    own = [baseline for baseline in found if baseline.version == champion.number and baseline.decision >= since]
    return sorted(own, key=lambda baseline: -baseline.decision)


def set_baseline(store: Store, name: str, baseline: Baseline) -> None:
    """Store the monitor's own baseline, for a champion whose decision has none."""
    store.client.set_registered_model_tag(name, _BASELINE, json.dumps(asdict(baseline)))
