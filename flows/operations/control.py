"""Starts, inspects and stops the supervisor. Nothing here imports Prefect or MLflow."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlencode

from filelock import FileLock

from flows import NO_TELEMETRY
from flows.services import record
from flows.services.leases import HOST, ServerFiles, running_server, wait_until_stopped
from flows.services.record import Services
from flows.support import presence, processes
from flows.support.home import home_folder, require_free_disk
from flows.support.redaction import redact_text
from flows.tracking import links
from rlcore.errors import InputError, RlcoreError
from rlcore.home import home

START_SECONDS = 300
CHECKPOINT_SECONDS = 60
"""How long a run gets to save itself when the services stop."""
PORTS = {"prefect": 4200, "mlflow": 5000}


def log_path(name: str) -> Path:
    return home_folder("services") / f"{name}.log"


def _get(url: str) -> bytes | None:
    """The body, if a GET succeeds. A proxy is never asked for this machine."""
    opener = urllib.request.build_opener(*([urllib.request.ProxyHandler({})] if f"//{HOST}:" in url else []))
    with suppress(OSError, HTTPException, ValueError), opener.open(url, timeout=10) as answer:
        return bytes(answer.read())
    return None


def answers(url: str) -> bool:
    return _get(url) is not None


def mlflow_link(server: str) -> str:
    """The runs of the newest experiment. From MLflow's list of experiments, a click leads to its GenAI pages."""
    query = urlencode({"max_results": 1, "order_by": "creation_time DESC", "filter": "name != 'Default'"})
    with suppress(ValueError, LookupError):
        newest = json.loads(_get(f"{server}/api/2.0/mlflow/experiments/search?{query}") or "")["experiments"][0]
        return links.view_url(server, newest["experiment_id"])
    return links.experiments_url(server)


def _lock() -> FileLock:
    return FileLock(home_folder("services") / "control.lock")


def free_port(port: int, option: str) -> int:
    """Port 0 stands for any."""
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        problem = os.strerror(error.errno or 0).lower()
        raise InputError(f"port {port} is taken or not allowed ({problem}); choose another with {option}") from None


def up(ports: dict[str, int | None], limit: int) -> Services:
    """Start what is not running, and wait until all is healthy."""
    with _lock():
        if services := record.running():
            for name, port in ports.items():
                if port and port != (current := getattr(services, f"{name}_port")):
                    raise InputError(f"the services are up with --{name}-port {current}; run `rlcore down` first")
            return _wait_until_ready(services.supervisor)
        require_free_disk()
        _stop_leftovers()
        store_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        theirs = {"prefect": os.environ.get("PREFECT_API_URL"), "mlflow": store_uri.startswith(("http", "databricks"))}
        chosen = {
            n: None if theirs[n] else free_port(PORTS[n] if port is None else port, f"--{n}-port")
            for n, port in ports.items()
        }
        if chosen["prefect"] and chosen["prefect"] == chosen["mlflow"]:
            raise InputError("--prefect-port and --mlflow-port must differ")
        with log_path("supervisor").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "flows.operations.supervisor", json.dumps(chosen | {"limit": limit})],
                env=os.environ | NO_TELEMETRY | {"RLCORE_HOME": str(home())},
                cwd=home(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        supervisor = processes.identify(process.pid)
        try:
            return _wait_until_ready(supervisor)
        except BaseException:
            processes.stop([supervisor], CHECKPOINT_SECONDS, descendants=False)
            _stop_leftovers()
            raise


def _wait_until_ready(supervisor: processes.Process) -> Services:
    deadline = time.monotonic() + START_SECONDS
    while True:
        alive, services = supervisor.is_alive(), record.read()
        services = services if services and services.supervisor.pid == supervisor.pid else None
        if services and services.ready and alive and all(health(services).values()):
            return services
        if not alive or time.monotonic() > deadline:
            reason = services.error if services and services.error else "they did not become healthy"
            raise RlcoreError(f"cannot start the services: {reason}. The logs are in {home_folder('services')}")
        time.sleep(0.2)


def health(services: Services | None) -> dict[str, bool]:
    """Whether each part is running and answers."""
    if services is None:
        return dict.fromkeys(("prefect", "mlflow", "worker"), False)
    return {
        "prefect": answers(f"{services.prefect_url}/api/health"),
        "mlflow": not services.mlflow_url.startswith("http") or answers(f"{services.mlflow_url}/health"),
        "worker": any(process.is_alive() for process in services.children.get("worker", ())),
    }


def down() -> bool:
    """Stop what `up` started. Returns whether there was anything."""
    if not record.path().exists():
        return False
    with _lock():
        if services := record.running():
            processes.stop([services.supervisor], CHECKPOINT_SECONDS + 30, descendants=False)
        return _stop_leftovers() or services is not None


def stop_children(services: Services) -> None:
    """The worker goes first, so that it starts nothing more. Its runs then save themselves, and resume after `up`."""
    workers = services.children.get("worker", ())
    below = [child for worker in workers for child in worker.descendants()]
    processes.stop(workers, 0, descendants=False)
    processes.stop([mark.process for mark in presence.marks("flow") if mark.owner == "worker"], CHECKPOINT_SECONDS)
    processes.stop(below, 0)
    processes.stop(services.children.get("mlflow", ()), 5)


def _stop_leftovers() -> bool:
    if (services := record.read()) is None:
        return False
    alive = any(process.is_alive() for group in services.children.values() for process in group)
    files = ServerFiles.of_home()
    server = running_server(files)
    stop_children(services)
    record.path().unlink(missing_ok=True)
    wait_until_stopped(files, server)
    return alive


def describe(services: Services | None) -> dict[str, str | None]:
    """The addresses, and where Prefect's password is."""
    return {
        "prefect_url": redact_text(services.prefect_url) if services else None,
        "mlflow_url": redact_text(services.mlflow_url) if services else None,
        "password_file": str(ServerFiles.of_home().password) if services and services.prefect_port else None,
    }
