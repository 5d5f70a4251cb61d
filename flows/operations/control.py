"""Starts, inspects and stops the supervisor. Nothing here imports Prefect or MLflow."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from filelock import FileLock

from flows import NO_TELEMETRY
from flows.operations import health
from flows.services import access, record
from flows.services.leases import HOST, ServerFiles, running_server, wait_until_stopped
from flows.services.record import Services
from flows.support import presence, processes
from flows.support.home import home_folder, require_free_disk
from rlcore.errors import InputError, RlcoreError
from rlcore.home import home
from rlcore.secrets.redaction import redact_text

START_SECONDS = 300
CHECKPOINT_SECONDS = 60
"""How long a run gets to save itself when the services stop."""
PORTS = {"prefect": 4200, "mlflow": 5000}


def log_path(name: str) -> Path:
    return home_folder("services") / f"{name}.log"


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
        if services and services.ready and alive and not any(_own_problems(services)):
            return services
        if not alive or time.monotonic() > deadline:
            reason = services.error if services and services.error else "they did not become healthy"
            raise RlcoreError(f"cannot start the services: {reason}. The logs are in {home_folder('services')}")
        time.sleep(0.2)


def _own_problems(services: Services) -> list[str | None]:
    """A team's servers may want credentials that only the supervisor was given."""
    theirs = [server for server in PORTS if getattr(services, f"{server}_port") is None]
    return [problem for part, problem in health.problems(services).items() if part not in theirs]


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
    """The addresses, and where the password is."""
    has_server = services and (services.prefect_port or services.mlflow_port)
    return {
        "prefect_url": redact_text(services.prefect_url) if services else None,
        "mlflow_url": redact_text(services.mlflow_url) if services else None,
        "password_file": str(access.password_file()) if has_server else None,
    }
