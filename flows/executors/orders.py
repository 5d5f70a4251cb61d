"""What a flow asks of a worker, and what it gets back."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol

from mlflow.entities import Run
from pydantic import TypeAdapter

from flows.events import TrainingResult
from flows.tracking.runs import ORDER_TAG
from flows.tracking.store import Store

OUTCOME_TAG = "mlflow.rlcore.outcome"


@dataclass(frozen=True)
class Order:
    """One run. However often it is given, MLflow gets one run for its `key`."""

    key: str
    label: str
    experiment: dict[str, Any]
    tags: dict[str, str] = field(default_factory=dict)
    is_trial: bool = False
    """It is only scored, and registers nothing."""
    bar: float | None = None
    """A trial's run ends half way unless an evaluation has reached this."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "pruned", "stopped", "failed", "refused"]
    """A `refused` order was bad input, and has no run."""
    run_id: str | None = None
    score: float | None = None
    halfway: float | None = None
    """A trial's best evaluation in the first half of its run."""
    result: TrainingResult | None = None
    error: str = ""

    def to_tag(self) -> str:
        return json.dumps(asdict(self))


class Unfinished(Exception):
    """Carries the outcome of a run that Prefect is to show as failed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return self.outcome.error or "It was asked to stop."


class Lost(Exception):
    """The process or the machine has gone. Another may go on from the run's checkpoint."""


class Crew(Protocol):
    """Some workers."""

    slots: int
    """Runs at a time."""
    attempts: int
    """How often an order is given while its workers get lost."""

    def attempt(self, order: Order, on_progress: Callable[[float], None]) -> Outcome:
        """Wait for a worker to carry out the order, as a Prefect task. Raises Unfinished or Lost."""

    def halt(self) -> None:
        """Ask every run to save itself and stop."""

    def close(self) -> None:
        """End the workers."""


def or_raise(outcome: Outcome) -> Outcome:
    if outcome.status not in ("finished", "pruned"):
        raise Unfinished(outcome)
    return outcome


def run_of(store: Store, order: Order) -> Run | None:
    experiment = store.client.get_experiment_by_name(order.experiment["name"])
    wanted = f"tags.`{ORDER_TAG}` = '{order.key}'"
    found = store.client.search_runs([experiment.experiment_id], wanted, max_results=1) if experiment else ()
    return found[0] if found else None


def outcome_of(run: Run | None) -> Outcome | None:
    """How the run ended, if nothing is left to do for it."""
    text = run.data.tags.get(OUTCOME_TAG) if run else None
    return TypeAdapter(Outcome).validate_python(json.loads(text)) if text else None
