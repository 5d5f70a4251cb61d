"""The MLflow store: the home's SQLite file, or what `MLFLOW_TRACKING_URI` names."""

import hashlib
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import mlflow
from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from requests import HTTPError, RequestException

from flows import NO_TELEMETRY
from flows.services import record
from flows.support.home import creating, home_folder, is_out_of_space
from flows.support.redaction import redact_text
from flows.tracking import links, schema
from rlcore.errors import InputError
from rlcore.home import home

T = TypeVar("T")

OUTAGE_SECONDS = 600
"""How long a flow waits for a store that is away."""
_UI_PORT = 5000
_GIVEN_URI = os.environ.get("MLFLOW_TRACKING_URI")  # Read once, as `set_tracking_uri` writes it.


@dataclass(frozen=True)
class Store:
    """A store that has answered."""

    uri: str
    client: MlflowClient

    @property
    def is_server(self) -> bool:
        """Whether a server stands before the database. It then decides where artifacts go."""
        return self.uri.startswith(("http://", "https://", "databricks"))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.uri.encode()).hexdigest()[:16]

    def _served_at(self) -> str | None:
        """The address of a UI that shows this store."""
        if self.is_server:
            return redact_text(self.uri).rstrip("/")
        services = record.running()
        return services.mlflow_url if services and (services.store_uri or _home_uri()) == self.uri else None

    def experiment_id(self, name: str) -> str:
        """The id of the experiment called `name`, which is created on first use."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = None if self.is_server else home_folder("artifacts").as_uri()
            tags = {"mlflow.experimentKind": "custom_model_development"}
            unless_exists(lambda: self.client.create_experiment(name, location, tags))
            experiment = self.client.get_experiment_by_name(name)
        assert experiment is not None
        if experiment.lifecycle_stage != "active":
            raise InputError(f"the MLflow experiment {name!r} was deleted; restore it, or choose another --name")
        return str(experiment.experiment_id)

    def run_url(self, experiment_id: str, run_id: str, artifact: str = "") -> str:
        return links.run_url(self._ui(), experiment_id, run_id, artifact)

    def view_url(self, experiment_id: str) -> str:
        return links.view_url(self._ui(), experiment_id)

    def _ui(self) -> str:
        """Without a server, it opens once `ui_command` is running."""
        return self._served_at() or f"http://127.0.0.1:{_UI_PORT}"

    def ui_command(self) -> str | None:
        """A shell command that serves the UI, if no server does so already."""
        if self._served_at():
            return None
        quiet = {name: value for name, value in NO_TELEMETRY.items() if not name.startswith("PREFECT")}
        settings = " ".join(f"{k}={v}" for k, v in (quiet | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}).items())
        program = shutil.which("mlflow", path=Path(sys.executable).parent) or "mlflow"
        uri = '"$MLFLOW_TRACKING_URI"' if redact_text(self.uri) != self.uri else shlex.quote(self.uri)
        return f"{settings} {shlex.quote(program)} server --backend-store-uri {uri} {shlex.join(server_arguments())}"


def server_arguments(port: int = _UI_PORT) -> list[str]:
    """For a small `mlflow server` on this machine, which leaves artifacts where the commands put them."""
    artifacts = ["--no-serve-artifacts", "--default-artifact-root", (home() / "artifacts").as_uri()]
    return [*artifacts, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]


def _home_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


@cache
def open_store() -> Store:
    """Connect to the store that is named, or that `rlcore up` was given, or else to the home's."""
    services = record.running()
    if (uri := _GIVEN_URI or (services and services.store_uri)) and uri != _home_uri():
        try:
            with nullcontext() if uri.startswith(("http", "databricks")) else store_lock():  # It may create tables.
                return _connect(uri)
        except Exception as error:
            reason = "it does not answer" if is_transient(error) else error
            raise InputError(f"cannot use MLFLOW_TRACKING_URI={uri}: {reason}") from None
    database = home_folder() / "mlflow.db"
    with store_lock(), creating(database) as is_new:
        if not (is_new or schema.is_current(database)):
            schema.upgrade(database)
        return _connect(_home_uri())


def store_lock() -> FileLock:
    """Held for the writes that MLflow does not make safe between processes."""
    return FileLock(home_folder() / "mlflow.lock")


def _connect(uri: str) -> Store:
    mlflow.set_tracking_uri(uri)  # `models:/` URIs are resolved through this global.
    client = MlflowClient(uri)
    client.search_experiments(max_results=1)
    client.search_registered_models(max_results=1)
    return Store(uri, client)


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed later."""
    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    elif isinstance(error, HTTPError) and error.response is not None:  # From the artifact service.
        status = error.response.status_code
    else:
        return isinstance(error, RequestException) or is_out_of_space(error)
    return bool(status >= 500 or status == 429)


def patiently(call: Callable[[], T], give_up: Callable[[], bool] = lambda: False) -> T:
    """What `call` returns, after waiting out an outage of the store."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return call()
        except Exception as error:
            if not is_transient(error) or give_up() or time.monotonic() > deadline:
                raise
            time.sleep(2)


def unless_exists(create: Callable[[], object]) -> None:
    """Create something that another process may be creating too."""
    try:
        create()
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def if_exists(get: Callable[[], T]) -> T | None:
    """What `get` returns, or None if the store has no such thing."""
    try:
        return get()
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise
