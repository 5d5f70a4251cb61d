"""Prefect hooks that record a flow run's failure for `rlcore status` and `history`, and send its notification."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from prefect import Flow, State
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import CancelledRun, CrashedRun

from flows.experiment import Experiment
from flows.notifications import notify
from flows.parameters import resolve_experiment, resolve_notify
from flows.services import record
from flows.support import failures
from flows.tracking import decisions
from flows.tracking.registry import model_name
from flows.tracking.runs import stored_experiment
from flows.tracking.store import open_store
from rlcore.errors import InputError
from rlcore.secrets.redaction import redact_text


def _subject(run: FlowRun) -> str:
    given = run.parameters.get("experiment") or run.parameters.get("name") or run.parameters.get("run_id") or ""
    return str(given.get("name") or given.get("environment", "") if isinstance(given, dict) else given)[:200]


def _experiment_of(run: FlowRun) -> Experiment | None:
    """None for a flow that takes a model, or if the experiment cannot be read, which may be why the run has failed."""
    with suppress(Exception):
        if "run_id" in run.parameters:
            return stored_experiment(open_store(), run.parameters["run_id"])
        return resolve_experiment(run.parameters["experiment"], run.parameters.get("overrides"))
    return None


def notify_of_failure(flow: str, run: FlowRun, error: str) -> None:
    experiment = _experiment_of(run)
    name, own = (experiment.name, experiment.notify) if experiment else (_subject(run), resolve_notify(run.parameters))
    notify(name, "failed", f"The {flow} flow of {name} has failed: {error}", record.flow_run_link(run.id), own)


def record_failure(flow: str, run: FlowRun, message: str) -> None:
    """A failed retraining is also written to its model's history in MLflow, where other machines can see it."""
    now, reason = datetime.now(UTC).isoformat(timespec="seconds"), str(run.parameters.get("reason") or "")[:200]
    error = redact_text(message.removeprefix("Flow run encountered an exception: "))[:1000]
    failure = failures.Failure(flow, redact_text(_subject(run)), now, error, reason, str(run.id))
    notify_of_failure(flow, run, error)
    if run.deployment_id:
        failures.save(failure)
    if flow == "retrain":
        decisions.write_failure(open_store(), model_name(failure.name), failure)


def _failed(flow: Flow[..., Any], run: FlowRun, state: State[Any]) -> None:
    is_refusal = isinstance(state.result(raise_on_failure=False), InputError)
    if run.deployment_id or not is_refusal:  # A command's bad input is not recorded.
        record_failure(flow.name, run, state.message or "")


def _completed(flow: Flow[..., Any], run: FlowRun, state: State[Any]) -> None:
    if state.name != "Merged":
        failures.clear(flow.name, redact_text(_subject(run)))


def _is_no_clean_stop(entry: logging.LogRecord) -> bool:
    """Prefect raises for a flow that returns the state Cancelled or Interrupted, and logs that as unexpected."""
    is_stop = entry.exc_info and isinstance(entry.exc_info[1], CancelledRun | CrashedRun)
    return not (is_stop and "exited with unexpected exception" in str(entry.msg))


for _name in ("prefect.flow_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_is_no_clean_stop)

HOOKS: dict[str, Any] = {"on_failure": [_failed], "on_completion": [_completed]}
"""Keyword arguments for `prefect.flow`."""
