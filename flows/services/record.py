"""What `rlcore up` has started. Other commands read this to find it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from flows.support.home import is_this_home
from flows.support.processes import Process
from rlcore.home import home, write_private

POOL = "rlcore"


@dataclass(frozen=True)
class Services:
    supervisor: Process
    prefect_url: str
    prefect_port: int | None
    """None for a team's server."""
    mlflow_url: str
    mlflow_port: int | None
    store_uri: str | None
    """The `MLFLOW_TRACKING_URI` under which they were started."""
    children: dict[str, tuple[Process, ...]] = field(default_factory=dict)
    """The processes of `mlflow` and of `worker`."""
    ready: bool = False
    error: str | None = None
    home: str = ""


def path() -> Path:
    return home() / "services" / "services.json"


def write(services: Services) -> None:
    write_private(path(), json.dumps(asdict(services)))


def read() -> Services | None:
    """Also what a supervisor that has died left behind."""
    try:
        services = TypeAdapter(Services).validate_json(path().read_bytes())
    except (OSError, ValueError):
        return None
    return services if is_this_home(services.home) else None


def running() -> Services | None:
    services = read()
    return services if services and services.supervisor.is_alive() else None


def flow_run_url(flow_run_id: object) -> str | None:
    """A flow run's page, while the services are up."""
    services = running()
    return f"{services.prefect_url}/v2/runs/flow-run/{flow_run_id}" if services else None
