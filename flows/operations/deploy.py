"""Deploys the flows to a work pool, with the automation that turns an event into a retraining."""

import shlex
import sys
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
from prefect.deployments.runner import EntrypointType
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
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


def deployment(flow: str, name: str, pool: str, **options: Any) -> Any:
    """Its `apply` creates or replaces it. It names the flow by module path, so a worker can start in any folder."""
    return FLOWS[flow].to_deployment(name, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH, **options)


def ensure_pool() -> None:
    """Create the work pool of `rlcore up`, and make its runs use this Python. The user's other changes to it stay."""
    with get_client(sync_client=True) as client:
        try:
            template, is_new = client.read_work_pool(POOL).base_job_template, False
        except ObjectNotFound:
            template, is_new = ProcessWorker.get_default_base_job_template(), True
        command = shlex.join([sys.executable, "-P", "-m", "flows.operations.run_process"])
        template["variables"]["properties"]["command"]["default"] = command
        if is_new:
            about = "Served by `rlcore up`."
            pool = WorkPoolCreate(name=POOL, type="process", base_job_template=template, description=about)
            client.create_work_pool(pool, overwrite=True)
        else:
            client.update_work_pool(POOL, WorkPoolUpdate(base_job_template=template))


def deploy_flows() -> None:
    """Create the missing deployments. In existing ones, update only the entry point and the parameter schema."""
    ensure_pool()
    with get_client(sync_client=True) as client:
        for name in FLOWS:
            try:
                known = client.read_deployment_by_name(f"{name}/default")
            except ObjectNotFound:
                triggers = [DeploymentEventTrigger.model_validate(RETRAIN_TRIGGER)] if name == "retrain" else []
                deployment(name, "default", POOL, triggers=triggers).apply()
                continue
            entrypoint = deployment(name, "default", POOL).entrypoint
            schema = FLOWS[name].parameters.model_dump_for_openapi()
            if (known.entrypoint, known.parameter_openapi_schema) != (entrypoint, schema):
                renewed = {"entrypoint": entrypoint, "parameter_openapi_schema": schema}
                client.request("PATCH", "/deployments/{id}", path_params={"id": known.id}, json=renewed)


def worker_is_online(name: str) -> bool:
    with get_client(sync_client=True) as client:
        return any(worker.name == name for worker in client.read_workers_for_work_pool(POOL))
