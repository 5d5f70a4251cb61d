"""A run request, its outcome, and the interface of the executors that turn one into the other."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from mlflow.entities import Run
from pydantic import TypeAdapter

from flows.events import TrainingResult
from flows.tracking.runs import REQUEST_TAG
from flows.tracking.store import Store

OUTCOME_TAG = "mlflow.rlcore.outcome"


@dataclass(frozen=True)
class RunRequest:
    """A request for one training run. All attempts with the same `key` continue the same MLflow run."""

    key: str
    label: str
    experiment: dict[str, Any]
    tags: dict[str, str] = field(default_factory=dict)
    is_trial: bool = False
    """A trial of a search is only scored. It registers no model."""
    prune_below: float | None = None
    """A trial is pruned half way through its steps unless an evaluation has reached this score."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "pruned", "stopped", "failed", "refused"]
    """`refused` means that the request was invalid, so no MLflow run was created."""
    run_id: str | None = None
    score: float | None = None
    """The return. For a trial, the value that its search maximises."""
    halfway: float | None = None
    """A trial's best evaluation in the first half of its run."""
    result: TrainingResult | None = None
    error: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    """A trial's means of the metrics that have a limit."""


class RunFailed(Exception):
    """Raised with the outcome of a run that has failed, so that Prefect shows its task as failed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return self.outcome.error


class WorkerLost(Exception):
    """The worker's process or machine has died. Another worker can resume the run from its checkpoint."""


class Executor(Protocol):
    """A set of workers that execute run requests."""

    slots: int
    """How many runs can execute at once."""
    attempts: int
    """How often a request is tried before it fails, if its worker is lost each time."""

    def execute(self, request: RunRequest, on_progress: Callable[[float], None]) -> Outcome:
        """Execute the request as a Prefect task, and wait for it. Raises RunFailed or WorkerLost."""

    def request_stop(self) -> None:
        """Ask every run to save a checkpoint and stop."""

    def close(self) -> None:
        """End the workers."""


def raise_if_failed(outcome: Outcome) -> Outcome:
    """A run that was asked to stop, and has saved its checkpoint, has not failed."""
    if outcome.status in ("failed", "refused"):
        raise RunFailed(outcome)
    return outcome


def find_run(store: Store, request: RunRequest) -> Run | None:
    experiment = store.client.get_experiment_by_name(request.experiment["name"])
    wanted = f"tags.`{REQUEST_TAG}` = '{request.key}'"
    found = store.client.search_runs([experiment.experiment_id], wanted, max_results=1) if experiment else ()
    return found[0] if found else None


def stored_outcome(run: Run | None) -> Outcome | None:
    """The outcome that a worker has stored on the run, or None if the run still has work to do."""
    text = run.data.tags.get(OUTCOME_TAG) if run else None
    return TypeAdapter(Outcome).validate_python(json.loads(text)) if text else None
