"""Deploys the flows to a work pool, with the automation that turns an event into a retraining."""

import shlex
import sys
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import EntrypointType
from prefect.events import DeploymentEventTrigger
from prefect.workers.process import ProcessWorker

from flows.compare import compare
from flows.monitor import monitor
from flows.retrain import retrain
from flows.services.record import POOL
from flows.train import resume, train
from flows.triggers import EVENT, RESOURCE
from flows.tune import tune

FLOWS: dict[str, Flow[..., Any]] = {flow.name: flow for flow in (train, resume, retrain, monitor, tune, compare)}


def _from_payload(key: str, default: str) -> dict[str, Any]:
    template = f"{{{{ event.payload.get('{key}', {default}) | tojson }}}}"
    return {"__prefect_kind": "json", "value": {"__prefect_kind": "jinja", "template": template}}


RETRAIN_TRIGGER = {
    "name": "retrain on an event",
    "expect": [EVENT],
    "match": {"prefect.resource.id": f"{RESOURCE}*"},
    "for_each": ["prefect.resource.id"],
    "parameters": {
        "name": f"{{{{ event.resource.id[{len(RESOURCE)}:] }}}}",
        "steps": _from_payload("steps", "none"),
        "overrides": _from_payload("overrides", "[]"),
        "from_scratch": _from_payload("from_scratch", "false"),
        "reason": _from_payload("reason", "'an event'"),
        "after_decision": _from_payload("after_decision", "none"),
    },
}


def deploy(flow: str, name: str, pool: str, **options: Any) -> None:
    """Installed flows are found by their module, wherever a worker starts."""
    deployment: Any = FLOWS[flow].to_deployment(
        name, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH, **options
    )
    deployment.apply()


def ensure_pool() -> None:
    """The pool of `rlcore up`, whose runs use this Python."""
    template = ProcessWorker.get_default_base_job_template()
    command = shlex.join([sys.executable, "-P", "-m", "flows.operations.run_process"])
    template["variables"]["properties"]["command"]["default"] = command
    pool = WorkPoolCreate(name=POOL, type="process", base_job_template=template, description="Served by `rlcore up`.")
    with get_client(sync_client=True) as client:
        client.create_work_pool(pool, overwrite=True)


def deploy_flows() -> None:
    ensure_pool()
    for name in FLOWS:
        triggers = [DeploymentEventTrigger.model_validate(RETRAIN_TRIGGER)] if name == "retrain" else []
        deploy(name, "default", POOL, triggers=triggers)


def worker_is_online(name: str) -> bool:
    with get_client(sync_client=True) as client:
        return any(worker.name == name for worker in client.read_workers_for_work_pool(POOL))
