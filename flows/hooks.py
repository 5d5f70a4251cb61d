"""Prefect hooks that record the failures of unattended flow runs, for `rlcore status` and `rlcore history`."""

from datetime import UTC, datetime
from typing import Any

from prefect import Flow, State
from prefect.client.schemas.objects import FlowRun

from flows.support import failures
from flows.tracking import decisions
from flows.tracking.registry import model_name
from flows.tracking.store import open_store
from rlcore.errors import InputError
from rlcore.secrets.redaction import redact_text


def _subject(run: FlowRun) -> str:
    given = run.parameters.get("experiment") or run.parameters.get("name") or run.parameters.get("run_id") or ""
    return str(given.get("name") or given.get("environment", "") if isinstance(given, dict) else given)[:200]


def record_failure(flow: str, run: FlowRun, message: str) -> None:
    """A failed retraining is also written to its model's history in MLflow, where other machines can see it."""
    now, reason = datetime.now(UTC).isoformat(timespec="seconds"), str(run.parameters.get("reason") or "")[:200]
    error = redact_text(message.removeprefix("Flow run encountered an exception: "))[:1000]
    failure = failures.Failure(flow, redact_text(_subject(run)), now, error, reason, str(run.id))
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


HOOKS: dict[str, Any] = {"on_failure": [_failed], "on_completion": [_completed]}
"""Keyword arguments for `prefect.flow`."""
