"""The file `services/services.json`, through which commands find what `rlcore up` has started."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter

from flows.services.leases import OWN_SERVER
from flows.support.home import is_this_home
from flows.support.processes import Process
from rlcore.home import home, write_private
from rlcore.secrets.redaction import redact_text

POOL = "rlcore"
"""The Prefect work pool that the worker of `rlcore up` serves."""


@dataclass(frozen=True)
class Services:
    supervisor: Process
    prefect_url: str
    prefect_port: int | None
    """None for a team's server, as is `mlflow_port`."""
    mlflow_url: str
    mlflow_port: int | None
    store_uri: str | None
    """The value of `MLFLOW_TRACKING_URI` when the services were started."""
    worker_name: str = ""
    worker_limit: int = 1
    """How many flow runs the worker executes at a time."""
    children: dict[str, tuple[Process, ...]] = field(default_factory=dict)
    """The current process of each of the supervisor's programs: `maintenance`, `mlflow` and `worker`."""
    deployed: bool = False
    """Whether the flows are deployed, so that the worker can start."""
    ready: bool = False
    error: str | None = None
    """Why the services could not start."""
    home: str = ""


_JSON = TypeAdapter(Services)


def path() -> Path:
    return home() / "services" / "services.json"


def lock() -> FileLock:
    """Guards writes, which come from several processes."""
    return FileLock(path().with_suffix(".lock"))


def write(services: Services) -> None:
    write_private(path(), _JSON.dump_json(services).decode())


def update(**changes: Any) -> None:
    with lock():
        if services := read():
            write(replace(services, **changes))


def read() -> Services | None:
    """The record, even if its supervisor has died."""
    try:
        services = _JSON.validate_json(path().read_bytes())
    except (OSError, ValueError):
        return None
    return services if is_this_home(services.home) else None


def running() -> Services | None:
    services = read()
    return services if services and services.supervisor.is_alive() else None


def has_worker() -> bool:
    """Whether the services are up, or a team's server may have a worker. Call it outside `prefect_server`."""
    return bool(running() or os.environ.get("PREFECT_API_URL"))


def flow_run_url(flow_run_id: object) -> str | None:
    """A flow run's page in Prefect's UI, or None while the services are down."""
    return flow_run_link(flow_run_id) if running() else None


def flow_run_link(flow_run_id: object) -> str:
    """The same for a link that is kept or sent. While the services are down, it has the port that `up` will take."""
    team = (
        None if os.environ.get(OWN_SERVER) else os.environ.get("PREFECT_API_URL", "").rstrip("/").removesuffix("/api")
    )
    address = services.prefect_url if (services := running()) else team or "http://127.0.0.1:4200"
    return f"{redact_text(address)}/v2/runs/flow-run/{flow_run_id}"
