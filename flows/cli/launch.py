"""Runs a flow in this process, and returns once Prefect's server has recorded all of it."""

import logging
import time
from collections.abc import Collection
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES
from prefect.events.worker import EventsWorker
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogWorker
from prefect.states import Pending

from flows.recovery import note_deaths
from flows.services.client import require_server
from flows.support import pid_files
from flows.tasks.base import started_task_runs
from rlcore.errors import InputError

_RECORDING_SECONDS = 30

logger = logging.getLogger(__name__)


def launch(flow: Flow[..., Any], **parameters: Any) -> Any:
    """Call `flow`. If it refuses its input, its flow run is deleted from Prefect."""
    require_server()
    with get_client(sync_client=True) as client:
        flow_run = client.create_flow_run(flow, parameters=flow.serialize_parameters(parameters), state=Pending())
        pid_file, refused = pid_files.write("flow", flow_run.id), False
        try:
            note_deaths(client)
            return run_flow(flow, flow_run=flow_run, parameters=parameters)
        except InputError:
            refused = True
            raise
        finally:
            try:
                _wait_for_records(client, flow_run.id, started_task_runs.pop(flow_run.id, ()))
                if refused:
                    client.delete_flow_run(flow_run.id)
                pid_file.remove()
            except Exception as error:
                logger.warning("Prefect's record of this run may be incomplete: %s", error)


def _wait_for_records(client: SyncPrefectClient, flow_run: UUID, task_runs: Collection[UUID]) -> None:
    """Wait until the server has stored all task runs. They travel as events, which both sides buffer in memory."""
    if error := client.api_healthcheck():
        raise error
    APILogWorker.drain_all(timeout=_RECORDING_SECONDS)
    EventsWorker.drain_all(timeout=_RECORDING_SECONDS)
    own = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
    ended = TaskRunFilter.model_validate({"state": {"type": {"any_": list(TERMINAL_STATES)}}})
    deadline, last = time.monotonic() + _RECORDING_SECONDS, len(task_runs) - 1
    while task_runs and not client.read_task_runs(flow_run_filter=own, task_run_filter=ended, offset=last, limit=1):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the server had not stored every task run after {_RECORDING_SECONDS} seconds")
        time.sleep(0.05)
