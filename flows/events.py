"""What a flow tells whoever is watching it. A flow's parameters are JSON, so they cannot hold a callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlcore.progress import Progress

if TYPE_CHECKING:
    from flows.tracking.decisions import Decision


@dataclass(frozen=True)
class Started:
    """The MLflow run exists, and training is about to begin or go on."""

    run_id: str
    name: str
    agent: str
    driver: str
    device: str
    steps: int
    budget: int


@dataclass(frozen=True)
class Evaluated:
    """A round has ended."""

    steps: int
    return_mean: float | None
    """None if `evaluation.selection_share` left no room for an evaluation."""


@dataclass(frozen=True)
class TrainingResult:
    """What a finished run delivers."""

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


@dataclass(frozen=True)
class RetrainingResult:
    name: str
    run_id: str | None
    """The challenger's."""
    decision: "Decision"
    training: TrainingResult | None = None
    """Unless an earlier flow run had finished that."""


@dataclass(frozen=True)
class Missing:
    """A seed that has no result."""

    seed: int
    run_id: str | None
    error: str


@dataclass(frozen=True)
class GroupResult:
    runs: dict[int, TrainingResult]
    """By seed, in rising order."""
    failed: list[Missing]
    stopped: list[Missing]


@dataclass(frozen=True)
class Tally:
    """How far a flow of many runs has come."""

    done: float
    total: int
    unit: str
    line: str = ""
    """What has just happened, if that is worth a line."""


Event = Started | Progress | Evaluated | TrainingResult | RetrainingResult | GroupResult | Tally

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
    """Tell the watcher, if there is one."""
    if watcher := _watcher.get():
        watcher(event)
