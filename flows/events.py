"""A flow's progress events. They go through a context variable, as a flow's JSON parameters cannot hold a callback."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from flows.analysis.evidence import Evidence
from rlcore.evaluation.result import Estimate
from rlcore.progress import Progress

if TYPE_CHECKING:
    from flows.tracking.decisions import Decision


@dataclass(frozen=True)
class Started:
    """The MLflow run exists, and training is about to start or resume."""

    run_id: str
    name: str
    agent: str
    driver: str
    device: str
    steps: int
    budget: int
    why_agent: str | None = None
    """A sentence, if `auto` chose the agent."""


@dataclass(frozen=True)
class Evaluated:
    """A round of training and its evaluation have ended."""

    steps: int
    return_mean: float | None
    """None if `evaluation.selection_share` did not allow an evaluation."""


@dataclass(frozen=True)
class TrainingResult:
    """The result of a finished run."""

    run_id: str
    name: str
    model_uri: str
    champion_uri: str | None
    steps: int
    best_steps: int | None
    return_mean: float
    return_interval: tuple[float, float]
    episodes: int
    train_seconds: float
    driver: str
    device: str
    run_url: str
    view_url: str
    ui_command: str | None
    flow_run_url: str | None
    agent: str = ""
    stopped_early: bool = False
    validation_return: float | None = None
    """The best policy's mean on the episodes that chose it."""
    evidence: Evidence | None = None
    evidence_url: str | None = None
    verdict: str | None = None
    why: str | None = None
    """The gate's verdict and its reason, if the version was considered as the first champion."""
    estimate: Estimate | None = None
    """If the run has learned from a log. Without an environment too, `return_mean` is NaN."""

    @property
    def summary(self) -> str:
        """What follows the model's name in a sentence."""
        if (estimate := self.estimate) and not self.episodes:
            figures = f"is estimated at {estimate.return_mean:.6g}, where the log has {estimate.logged_return:.6g}"
            return figures if estimate.reliable else "has no reliable estimate"
        return f"scores {self.return_mean:.6g}"

    @property
    def merit(self) -> tuple[bool, float]:
        """Ranks seeds. The test environment's return must not, or the chosen one's score would be partly luck."""
        evidence, value = self.evidence, self.return_mean
        if evidence and evidence.split == "test":
            value = -math.inf if self.validation_return is None else self.validation_return
        return evidence is None or evidence.limits_met, value if not math.isnan(value) else -math.inf

    def to_json(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key not in ("evidence", "estimate")}
        own |= {"estimate": asdict(self.estimate)} if self.estimate else {}
        return own | (self.evidence.to_json() if self.evidence else {})


@dataclass(frozen=True)
class RetrainingResult:
    name: str
    run_id: str | None
    """The challenger's MLflow run."""
    decision: "Decision"
    training: TrainingResult | None = None
    """None if an earlier flow run had already finished the training."""


@dataclass(frozen=True)
class UnfinishedSeed:
    """A seed that has no result."""

    seed: int
    run_id: str | None
    error: str


@dataclass(frozen=True)
class GroupResult:
    runs: dict[int, TrainingResult]
    """By seed, in rising order."""
    failed: list[UnfinishedSeed]
    stopped: list[UnfinishedSeed]

    @property
    def model_uri(self) -> str:
        """The version of the best seed."""
        return max(self.runs.values(), key=lambda run: run.merit).model_uri


@dataclass(frozen=True)
class GroupProgress:
    """The progress of a flow that has many runs."""

    done: float
    total: int
    unit: str
    line: str = ""
    """A line to print about what has just happened, or empty."""


Event = Started | Progress | Evaluated | TrainingResult | RetrainingResult | GroupResult | GroupProgress

_watcher: ContextVar[Callable[[Event], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Callable[[Event], None]) -> Iterator[None]:
    """Pass the events of the flows that are called in this block to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce(event: Event) -> None:
    """Pass the event to the watcher, if there is one."""
    if watcher := _watcher.get():
        watcher(event)
