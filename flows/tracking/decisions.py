"""The record of who became champion and why. It lies in tags of the registered model, which the UI hides."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from flows.support.statistics import Sample
from flows.tracking.registry import CHAMPION, Version
from flows.tracking.store import Store, if_exists

_DECISION = "mlflow.rlcore.decision."
_BASELINE = "mlflow.rlcore.baseline"
Verdict = Literal["first", "promoted", "forced", "refused", "rolled back"]


@dataclass(frozen=True)
class Baseline:
    """What a champion earned on an environment, for the monitor to compare with."""

    version: int
    environment: str
    """A digest of its settings."""
    returns: Sample
    decision: int
    """The latest decision at the time."""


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
    """Of the previous champion, on the same episodes as the challenger's."""
    challenger_return: float | None = None
    difference_interval: tuple[float, float] | None = None
    margin: float | None = None
    confidence: float | None = None
    episodes: int | None = None
    baseline: Baseline | None = None
    reason: str = ""
    """What asked for it."""
    request: str | None = None
    """A digest of a retraining's parameters."""
    began: float | None = None
    """When that retraining began, in seconds since 1970."""
    flow_run_id: str | None = None

    @property
    def promoted(self) -> bool:
        return self.verdict in ("first", "promoted", "forced")

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"promoted": self.promoted}


def _tags(store: Store, name: str) -> dict[str, str]:
    registered = if_exists(lambda: store.client.get_registered_model(name))
    return dict(registered.tags) if registered else {}


def history(store: Store, name: str) -> list[Decision]:
    """Oldest first."""
    texts = sorted((key, text) for key, text in _tags(store, name).items() if key.startswith(_DECISION))
    return [TypeAdapter(Decision).validate_python(json.loads(text)) for _, text in texts]


def write(store: Store, name: str, decision: Decision) -> None:
    store.client.set_registered_model_tag(name, f"{_DECISION}{decision.number:08d}", json.dumps(asdict(decision)))


def enact(store: Store, name: str, decision: Decision) -> None:
    """Record a decision, then carry it out, and show it on the version that it is about. This can be repeated."""
    client = store.client
    write(store, name, decision)
    if decision.champion_version != decision.previous_version:
        client.set_registered_model_alias(name, CHAMPION, str(decision.champion_version))
    subject = str(decision.challenger_version or decision.previous_version)
    shown: dict[str, Any] = {"verdict": decision.verdict, "verdict_why": decision.why}
    for key in ("champion_return", "challenger_return"):
        if (value := getattr(decision, key)) is not None and math.isfinite(value):
            shown[key] = f"{value:.6g}"
    for key, value in shown.items():
        if_exists(lambda: client.set_model_version_tag(name, subject, key, value))  # noqa: B023


def lineage(decisions: Sequence[Decision], champion: Version | None) -> list[int]:
    """The champions that rollbacks would walk back through, up to the present one, even if that was set by hand."""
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
    """The present champion's, since it last became champion. The latest comes first."""
    decisions = history(store, name)
    since = max((d.number for d in decisions if d.champion_version != d.previous_version), default=0)
    found = [decision.baseline for decision in decisions if decision.baseline]
    if text := _tags(store, name).get(_BASELINE):
        found.append(TypeAdapter(Baseline).validate_json(text))
    own = [baseline for baseline in found if baseline.version == champion.number and baseline.decision >= since]
    return sorted(own, key=lambda baseline: -baseline.decision)


def set_baseline(store: Store, name: str, baseline: Baseline) -> None:
    """For a champion whose decision could measure none."""
    store.client.set_registered_model_tag(name, _BASELINE, json.dumps(asdict(baseline)))
