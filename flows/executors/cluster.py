"""Executes runs on a Ray cluster that is already running. Nothing here may let Ray start a cluster."""

import logging
import math
import os
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")  # Ray reads them on import.

import ray
from prefect import State, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Completed, Crashed, Failed
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options

from flows import NO_TELEMETRY
from flows.executors.base import Outcome, RunFailed, RunRequest, WorkerLost, raise_if_failed
from flows.executors.machine import cpus_for, fitting, gpus_for
from flows.executors.remote_workers import reserving, spreading
from flows.executors.shipping import PROJECT, copy_project
from flows.experiment import Experiment
from flows.recovery import MAX_RESUMES
from flows.support.home import home_folder
from flows.support.interrupts import stop_on_signals
from flows.tracking import locations
from flows.tracking.store import Store, open_store
from rlcore.backend.processes import CORES_VARIABLE
from rlcore.envs.importing import COPY_VARIABLE
from rlcore.errors import InputError, TrainingError
from rlcore.home import home
from rlcore.secrets.store import as_variables

_SHARED_HOME = "RLCORE_SHARED_HOME"
"""Names the home folder if the MLflow store needs local folders. That works only for a cluster on this machine."""
_NO_NODE_SECONDS = 300
"""How long a run waits while no node is large enough for it."""
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@task(name="run", task_run_name="{request.label}", cache_policy=NO_CACHE, persist_result=False)
def _run(request: RunRequest, variables: dict[str, str]) -> Outcome:
    """Runs on a Ray worker, with a temporary home folder. All results go to the MLflow server.

    Secrets and credentials come in `variables`, because Ray writes its runtime environment to its logs.
    """
    os.environ.update(variables)
    from flows.executors.work import work

    if (shared := os.environ.get(_SHARED_HOME)) and not Path(shared).is_dir():
        raise TrainingError(f"{socket.gethostname()} cannot see {shared}, so MLFLOW_TRACKING_URI must name a server")
    with stop_on_signals() as stop, tempfile.TemporaryDirectory(prefix="rlcore-") as scratch:
        os.environ.update({"RLCORE_HOME": shared or scratch, COPY_VARIABLE: str(Path(PROJECT).absolute())})
        with spreading(variables):
            return raise_if_failed(work(request, stop))


class RayExecutor:
    attempts = MAX_RESUMES + 1

    def __init__(self, experiment: Experiment) -> None:
        self._needs = {"CPU": cpus_for(experiment), "GPU": gpus_for(experiment, 0)}
        self._nodes, self._stopped = experiment.resources.nodes, False
        self._final_states: dict[UUID, State[Any]] = {}
        address = str(experiment.resources.ray)
        needs_folders = why_folders_are_needed(open_store(), experiment.name)
        _require_listener(address)
        with ExitStack() as stack:
            upload = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (upload / PROJECT).mkdir()
            (upload / PROJECT / "rlcore-placeholder").touch()  # Ray drops empty folders.
            if experiment.environment.path:
                copy_project(Path(experiment.environment.path), upload / PROJECT, home())
            shared = {_SHARED_HOME: str(home_folder())} if needs_folders else {}
            # Ray lets a task that asks for no GPU see all of them.
            variables = NO_TELEMETRY | shared | ({} if self._needs["GPU"] else {"CUDA_VISIBLE_DEVICES": ""})
            variables[CORES_VARIABLE] = str(math.ceil(self._needs["CPU"]))
            if artifact_root := os.environ.get(locations.VARIABLE):
                variables[locations.VARIABLE] = artifact_root
            runtime = {"working_dir": str(upload), "env_vars": variables}
            options = {"runtime_env": runtime, "log_to_driver": False, "logging_level": logging.ERROR}
            try:
                self._runner: Any = stack.enter_context(RayTaskRunner(address, options))
            except Exception as error:
                raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
            machines = {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}
            if machines != {socket.gethostname()}:
                require_servers(open_store(), needs_folders)
            if not (capacity := self._capacity()):
                nodes = "; ".join(_describe(node["Resources"]) for node in ray.nodes() if node["Alive"])
                too_few = "no node has" if self._nodes == 1 else f"fewer than {self._nodes} nodes have"
                raise InputError(f"a run needs {_describe(self._needs)}, and {too_few} that much. They have: {nodes}")
            self.slots = min(capacity, experiment.resources.parallel or capacity)
            self._stack = stack.pop_all()

    def _capacity(self) -> int:
        """How many runs the live nodes can hold at once."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = [min(fitting(node.get(kind, 0), need) for kind, need in self._needs.items()) for node in nodes]
        for_workers = [fitting(node.get("CPU", 0), self._needs["CPU"]) for node in nodes]
        return int(min(sum(room), sum(for_workers) // self._nodes)) if sum(map(bool, for_workers)) >= self._nodes else 0

    def execute(self, request: RunRequest, on_progress: Callable[[float], None]) -> Outcome:
        variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_TRACKING_")}
        sections = [request.experiment[name] for name in ("environment", "evaluation")]
        variables |= as_variables(sections) | {"MLFLOW_TRACKING_URI": open_store().uri}
        with reserving(self._needs, self._nodes) as options:
            with remote_options(**options, max_retries=0):
                future = self._runner.submit(_run, {"request": request, "variables": variables})
            return self._outcome(future)

    def _outcome(self, future: Any) -> Outcome:
        try:
            self._wait_for(future.wrapped_future)
            outcome: Outcome = future.result()
        except RunFailed as failure:
            self._final_states[future.task_run_id] = Failed(message=str(failure))
            raise
        except Exception as error:
            self._final_states[future.task_run_id] = Crashed(message=type(error).__name__)
            if isinstance(error, ray.exceptions.RayError):
                raise WorkerLost(_cause(error)) from None
            raise
        self._final_states[future.task_run_id] = Completed()
        return outcome

    def _wait_for(self, reference: Any) -> None:
        cancelled, last_fitted = False, time.monotonic()
        while not ray.wait([reference], timeout=1)[0]:
            if self._stopped and not cancelled:
                ray.cancel(reference)  # The worker receives this as Ctrl-C.
                cancelled = True
            if self._capacity():
                last_fitted = time.monotonic()
            elif time.monotonic() - last_fitted > _NO_NODE_SECONDS:
                raise TrainingError(f"for {_NO_NODE_SECONDS} seconds, no node has had {_describe(self._needs)}")

    def request_stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        """Disconnecting ends the workers, so first give Prefect the final task states that they have not yet sent."""
        self._stopped = True
        with self._stack, get_client(sync_client=True) as client:
            for task_run_id, state in self._final_states.copy().items():
                with suppress(ObjectNotFound):
                    if not ((known := client.read_task_run(task_run_id).state) and known.is_final()):
                        client.set_task_run_state(task_run_id, state, force=True)


def _describe(resources: dict[str, float]) -> str:
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.RayTaskError | ray.exceptions.RaySystemError):
        return f"its worker failed with {str(error).strip().splitlines()[-1]}"
    return f"its worker has gone ({type(error).__name__})"


def _require_listener(address: str) -> None:
    """Fail at once if nothing listens. Ray itself would retry for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=10).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None


def why_folders_are_needed(store: Store, name: str) -> str | None:
    """Why another machine could not log to this store, or None if it could."""
    if not store.is_server:
        return "MLFLOW_TRACKING_URI must name an MLflow server"
    experiment = store.client.get_experiment_by_name(name) or store.client.get_experiment("0")
    if urlsplit(experiment.artifact_location).scheme in ("", "file"):
        return (
            f"MLflow cannot keep artifacts in {experiment.artifact_location}. "
            "Use a server that serves them, as `mlflow server` does by default, or an object store"
        )
    return None


def require_servers(store: Store, needs_folders: str | None) -> None:
    """Raises InputError unless other machines can reach both MLflow and Prefect."""
    if needs_folders:
        raise InputError(f"the cluster's machines share no folder, so {needs_folders}")
    servers = {"MLFLOW_TRACKING_URI": store.uri, "PREFECT_API_URL": get_current_settings().api.url or ""}
    for variable, url in servers.items():
        if urlsplit(url).hostname in _LOOPBACK:
            raise InputError(f"the cluster has other machines, so {variable} must name a server that all can reach")
