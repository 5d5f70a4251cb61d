"""Starts and stops the services, for `rlcore up` and `rlcore down`. Nothing here imports Prefect or MLflow."""

import os
import socket
import time
import uuid

from filelock import FileLock

from flows.operations import health, supervisor
from flows.services import leases, record
from flows.services.leases import HOST, START_SECONDS
from flows.services.record import Services
from flows.support import pid_files, processes
from flows.support.home import home_folder, require_free_disk
from rlcore.errors import InputError, RlcoreError
from rlcore.home import home

CHECKPOINT_SECONDS = 60
"""How long a run gets to save a checkpoint when the services stop."""


def _lock() -> FileLock:
    return FileLock(home_folder("services") / "control.lock")


def up(prefect_port: int | None, mlflow_port: int | None, limit: int) -> None:
    """Start the services unless they are running, and wait until they are healthy."""
    with _lock():
        if services := record.running():
            ports = ("prefect", prefect_port, services.prefect_port), ("mlflow", mlflow_port, services.mlflow_port)
            for name, wanted, current in ports:
                if wanted and wanted != current:
                    raise InputError(f"the services are up with --{name}-port {current}; run `rlcore down` first")
            return _wait_until_ready()
        require_free_disk()
        _stop_leftovers()
        services = _start(prefect_port, mlflow_port, limit)
        try:
            _wait_until_ready()
        except BaseException:
            processes.stop([services.supervisor], CHECKPOINT_SECONDS, descendants=False)
            _stop_leftovers()
            raise


def _start(prefect_port: int | None, mlflow_port: int | None, limit: int) -> Services:
    """A server is started only if the environment variables do not name a team's."""
    prefect_url = os.environ.get("PREFECT_API_URL", "").rstrip("/").removesuffix("/api")
    store_uri = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow_url = store_uri.rstrip("/") if store_uri and store_uri.startswith(("http", "databricks")) else ""
    prefect_port = None if prefect_url else _free_port(prefect_port, 4200, "--prefect-port")
    mlflow_port = None if mlflow_url else _free_port(mlflow_port, 5000, "--mlflow-port")
    if prefect_port and prefect_port == mlflow_port:
        raise InputError("--prefect-port and --mlflow-port must differ")
    prefect = prefect_url or f"http://{HOST}:{prefect_port}", prefect_port
    mlflow = mlflow_url or f"http://{HOST}:{mlflow_port}", mlflow_port
    worker = f"rlcore-{uuid.uuid4().hex[:8]}", limit
    with record.lock():  # The supervisor's programs wait for this lock before they read the record.
        process = supervisor.start(with_mlflow=bool(mlflow_port))
        services = Services(process, *prefect, *mlflow, store_uri, *worker, home=str(home()))
        record.write(services)
    return services


def _free_port(port: int | None, default: int, option: str) -> int:
    """Check that the port is free. Port 0 picks any free one."""
    port = default if port is None else port
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        problem = os.strerror(error.errno or 0).lower()
        raise InputError(f"port {port} is taken or not allowed ({problem}); choose another with {option}") from None


def _wait_until_ready() -> None:
    deadline = time.monotonic() + START_SECONDS
    while (services := record.running()) and time.monotonic() < deadline:
        if services.ready and health.own_services_are_healthy(services):
            return
        time.sleep(0.2)
    reason = services.error if (services := record.read()) and services.error else "they did not become healthy"
    raise RlcoreError(f"cannot start the services: {reason}. The logs are in {home_folder('services')}")


def down() -> bool:
    """Stop what `up` started. Returns whether anything was running."""
    if not record.path().exists():
        return False
    with _lock():
        if services := record.running():
            processes.stop([services.supervisor], CHECKPOINT_SECONDS + 30, descendants=False)
        return _stop_leftovers() or services is not None


def stop_children(services: Services) -> None:
    """Kill the worker first, so that it starts no more runs. Its runs then save a checkpoint, and resume after `up`."""
    workers = services.children.get("worker", ())
    descendants = [child for worker in workers for child in worker.descendants()]
    processes.stop(workers, 0, descendants=False)
    processes.stop([file.process for file in pid_files.read_all("flow") if file.owner == "worker"], CHECKPOINT_SECONDS)
    processes.stop(descendants, 0)
    processes.stop(services.children.get("mlflow", ()), 5)


def _stop_leftovers() -> bool:
    """End the programs that have outlived their supervisor, and delete the record. Returns whether there were any."""
    if (services := record.read()) is None:
        return False
    any_alive = any(process.is_alive() for group in services.children.values() for process in group)
    server = leases.running_server()
    stop_children(services)
    processes.stop(services.children.get("maintenance", ()), 0, descendants=False)  # Others may be using its server.
    record.path().unlink(missing_ok=True)
    leases.wait_until_stopped(server)
    return any_alive
