"""Finds runs that have died, says so in Prefect and MLflow, and starts the deployed ones again."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any
from uuid import UUID

from prefect import flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.states import AwaitingRetry, Cancelled, Crashed

from flows.hooks import notify_of_failure, record_failure
from flows.services.schedules import SCHEDULE_TAG
from flows.support import pid_files
from flows.tracking.abandoned import close_abandoned, close_silent
from flows.tracking.store import open_store

MAX_RESUMES = 3
"""How often a run that crashes is started again."""
INTERRUPTED = "Interrupted"
"""The state of a run that saved a checkpoint and stopped on SIGTERM. It may restart more often than after crashes."""
_MAX_INTERRUPTIONS = 20
_GAVE_UP = "GaveUp"
_RESTART_DELAY = timedelta(seconds=5)
"""How long a restart waits. The run and its worker both report a crash, and a late report would undo the restart."""
_SILENCE = timedelta(minutes=15)
_OURS = FlowFilter.model_validate({"name": {"any_": ["train", "resume", "retrain", "monitor", "tune", "compare"]}})

logger = logging.getLogger(__name__)


@flow(name="recover", flow_run_name="recover", persist_result=False)
def recover() -> None:
    """Mark runs that have died, and resume the deployed ones. `rlcore up` does this by itself."""
    sweep(everywhere=True)


def sweep(everywhere: bool) -> None:
    """Find dead runs among this home's processes, and with `everywhere` also by missing heartbeats. Restart them."""
    with get_client(sync_client=True) as client:
        note_deaths(client)
        if everywhere:
            close_silent(open_store(), _SILENCE.total_seconds())
            for run in _runs(client, state={"type": {"any_": ["RUNNING", "PENDING", "CANCELLING"]}}):
                with _unless_forbidden():
                    if _is_ours(client, run) and _is_silent(client, run):
                        _declare_dead(client, run, f"Nothing has been heard from it for {_SILENCE}.")
        crashed = {"name": {"any_": ["Crashed", INTERRUPTED]}}
        for run in _runs(client, state=crashed, deployment_id={"is_null_": False}):
            with _unless_forbidden():
                if run.state and run.state.timestamp < datetime.now(UTC) - _RESTART_DELAY and _is_ours(client, run):
                    _start_again(client, run)
        _hurry_resumed(client)
        _skip_missed(client)


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    """Skip a run that a shared server does not let this user change, so that the other runs are still handled."""
    try:
        yield
    except PrefectHTTPStatusError as error:
        if error.response.status_code != 403:
            raise


def note_deaths(client: SyncPrefectClient) -> None:
    """End the Prefect and MLflow runs whose process, started from this home, has died."""
    for pid_file in pid_files.read_all("flow"):
        if not pid_file.process.is_alive():
            try:
                run = client.read_flow_run(UUID(pid_file.run_id))
                if run.state and (run.state.is_running() or run.state.is_pending() or run.state.is_cancelling()):
                    _declare_dead(client, run, "Its process ended unexpectedly.")
            except ObjectNotFound:
                pass
            pid_file.remove()
    close_abandoned(open_store())


def _runs(client: SyncPrefectClient, **conditions: Any) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate(conditions)
    return client.read_flow_runs(flow_filter=_OURS, flow_run_filter=wanted, sort=FlowRunSort.EXPECTED_START_TIME_DESC)


def _is_ours(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Whether the run is of one of rlcore's deployments. A shared server may have other flows called `train`."""
    try:
        return bool(
            run.deployment_id and (client.read_deployment(run.deployment_id).entrypoint or "").startswith("flows.")
        )
    except ObjectNotFound:
        return False


def _is_silent(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Whether the run has sent no event for too long. A running flow sends a heartbeat every three minutes."""
    since = datetime.now(UTC) - _SILENCE
    is_here = any(file.run_id == str(run.id) for file in pid_files.read_all("flow"))
    if is_here or (run.state and run.state.timestamp > since):
        return False
    wanted = {"occurred": {"since": since.isoformat()}, "resource": {"id": [f"prefect.flow-run.{run.id}"]}}
    return not client.request("POST", "/events/filter", json={"filter": wanted, "limit": 1}).json()["events"]


def _declare_dead(client: SyncPrefectClient, run: FlowRun, message: str) -> None:
    state: Any = Cancelled(message=message) if run.state and run.state.is_cancelling() else Crashed(message=message)
    client.set_flow_run_state(run.id, state, force=True)
    if state.is_crashed() and not run.deployment_id:  # A deployed one starts again.
        notify_of_failure(client.read_flow(run.flow_id).name, run, message)


def _start_again(client: SyncPrefectClient, run: FlowRun) -> None:
    states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)
    endings = [b.name for a, b in pairwise(states) if b.is_crashed() and not a.is_crashed()]
    crashes = len(endings) - endings.count(INTERRUPTED)
    if crashes > MAX_RESUMES or len(endings) > _MAX_INTERRUPTIONS:
        message = f"It has ended early {len(endings)} times. Retry goes on from its latest checkpoint."
        client.set_flow_run_state(run.id, Crashed(name=_GAVE_UP, message=message), force=True)
        record_failure(client.read_flow(run.flow_id).name, run, message)
        return
    logger.warning("The flow run %s ended early, and goes on from its latest checkpoint.", run.id)
    client.set_flow_run_state(run.id, AwaitingRetry(scheduled_time=datetime.now(UTC)), force=True)


def _hurry_resumed(client: SyncPrefectClient) -> None:
    """Start a restarted run once its schedule is idle. Prefect checks every 30 s, so newer runs would overtake it."""
    for run in _runs(client, state={"name": {"any_": ["AwaitingConcurrencySlot"]}}, tags={"all_": [SCHEDULE_TAG]}):
        busy = {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}, "deployment_id": {"any_": [run.deployment_id]}}
        due = run.next_scheduled_start_time  # If that is soon, a worker may be starting the run right now.
        if run.run_count and due and due > datetime.now(UTC) + _RESTART_DELAY and not _runs(client, **busy):
            with _unless_forbidden():
                client.set_flow_run_state(run.id, AwaitingRetry(scheduled_time=datetime.now(UTC)))


def _skip_missed(client: SyncPrefectClient) -> None:
    """Keep only the oldest of a schedule's overdue runs. They pile up behind a slow run, or while no worker is up."""
    overdue = _runs(
        client,
        state={"type": {"any_": ["SCHEDULED"]}},
        tags={"all_": [SCHEDULE_TAG, "auto-scheduled"]},
        expected_start_time={"before_": datetime.now(UTC)},
    )
    waiting: defaultdict[UUID | None, list[FlowRun]] = defaultdict(list)
    for run in overdue:
        if not run.run_count:
            waiting[run.deployment_id].append(run)
    for run in (run for runs in waiting.values() for run in runs[:-1]):
        with _unless_forbidden():
            skipped: Any = Cancelled(name="Skipped", message="An earlier run of its schedule is still due.")
            client.set_flow_run_state(run.id, skipped)
