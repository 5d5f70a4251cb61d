"""The MLflow store: the home's SQLite file, or what `MLFLOW_TRACKING_URI` names."""

import os
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import mlflow
from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run
from mlflow.store.entities import PagedList
from requests import HTTPError, RequestException

from flows.services import record
from flows.services.access import refusal
from flows.support.home import creating, home_folder, is_out_of_space, short_hash
from flows.tracking import links, locations, schema
from rlcore.errors import InputError
from rlcore.home import home
from rlcore.secrets.redaction import redact_text

T = TypeVar("T")

OUTAGE_SECONDS = 600
"""How long a flow waits for a store that is unreachable."""
_UI_PORT = 5000


@dataclass(frozen=True)
class Store:
    """A connection to a store that has answered."""

    uri: str
    client: MlflowClient

    @property
    def is_server(self) -> bool:
        """Whether this is a tracking server and not a database. A server decides by itself where artifacts go."""
        return self.uri.startswith(("http://", "https://", "databricks"))

    @property
    def digest(self) -> str:
        return short_hash(self.uri)

    def _served_at(self) -> str | None:
        """The address of a UI that shows this store."""
        if self.is_server:
            return redact_text(self.uri).rstrip("/")
        services = record.running()
        return services.mlflow_url if services and (services.store_uri or _home_uri()) == self.uri else None

    def experiment_id(self, name: str) -> str:
        """The id of the experiment `name`, created if need be. Raises InputError if it cannot take new runs."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = None if self.is_server else locations.for_new_experiments()
            tags = {"mlflow.experimentKind": "custom_model_development"}
            unless_exists(lambda: self.client.create_experiment(name, location, tags))
            experiment = self.client.get_experiment_by_name(name)
        assert experiment is not None
        if experiment.lifecycle_stage != "active":
            raise InputError(f"the MLflow experiment {name!r} was deleted; restore it, or choose another --name")
        location, shared = experiment.artifact_location, locations.is_database(self.uri) and locations.shared_root()
        if shared and locations.home_of(location):
            locations.set_location(self.uri, experiment.experiment_id, location := shared)
        locations.require_not_in_another_home(f"the experiment {name!r}", location)
        return str(experiment.experiment_id)

    def run_tags(self, run_id: str) -> dict[str, str]:
        return dict(self.client.get_run(run_id).data.tags)

    def has_artifact(self, run_id: str, path: str) -> bool:
        return any(file.path == path for file in self.client.list_artifacts(run_id, path.rpartition("/")[0] or None))

    def search_all_experiments(self, wanted: str, max_results: int = 1000) -> list[Run]:
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        return list(self.client.search_runs(experiments, wanted, max_results=max_results)) if experiments else []

    def require_writable(self, run: Run) -> None:
        """Raises InputError if the run's files are in another home, or are another user's."""
        locations.require_not_in_another_home(f"run {run.info.run_id}", run.info.artifact_uri.rsplit("/", 2)[0])
        if not self.is_server:
            locations.require_write_access(f"run {run.info.run_id}", run.info.artifact_uri)

    def run_url(self, experiment_id: str, run_id: str, artifact: str = "") -> str:
        return links.run_url(self._ui(), experiment_id, run_id, artifact)

    def view_url(self, experiment_id: str) -> str:
        return links.view_url(self._ui(), experiment_id)

    def runs_url(self, experiment_id: str, flow_run_id: object) -> str:
        return links.runs_url(self._ui(), experiment_id, flow_run_id)

    def _ui(self) -> str:
        """The UI's address. If no server is running, it is the address that `ui_command` will serve."""
        return self._served_at() or f"http://127.0.0.1:{_UI_PORT}"

    def ui_command(self) -> str | None:
        """A shell command that serves the UI behind the home's password, if no server does so already."""
        if self._served_at():
            return None
        settings = f"RLCORE_HOME={shlex.quote(str(home()))}"
        if self.uri != _home_uri():
            uri = '"$MLFLOW_TRACKING_URI"' if redact_text(self.uri) != self.uri else shlex.quote(self.uri)
            settings += f" MLFLOW_TRACKING_URI={uri}"
        return f"{settings} {shlex.quote(sys.executable)} -P -m flows.operations.mlflow_server --port {_UI_PORT}"


def _home_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def _named_uri() -> str | None:
    """The store that the user named. The address of `rlcore up`'s server means its database, to skip the password."""
    given = os.environ.get("MLFLOW_TRACKING_URI")
    if (services := record.running()) is None:
        return given
    own = {f"http://{host}:{services.mlflow_port}" for host in ("127.0.0.1", "localhost")}
    return services.store_uri if not given or given.rstrip("/") in own else given


@cache
def open_store() -> Store:
    """Connect to the store that is named, or that `rlcore up` was given, or else to the home's."""
    if (uri := _named_uri()) and uri != _home_uri():
        try:
            if uri.startswith(("http", "databricks")):
                return _connect(uri)
            with store_lock():  # It may create tables.
                store = _connect(uri)
                if locations.is_database(uri):
                    locations.follow_moved_home(uri, is_in_home=False)
                return store
        except Exception as error:
            reason = refusal("mlflow", status_of(error)) or ("it does not answer" if is_transient(error) else error)
            raise InputError(f"cannot use MLFLOW_TRACKING_URI={uri}: {reason}") from None
    database = home_folder() / "mlflow.db"
    with store_lock(), creating(database) as is_new:
        if not (is_new or schema.is_current(database)):
            schema.upgrade(database)
        store = _connect(_home_uri())
        locations.follow_moved_home(store.uri, is_in_home=True)
        return store


def store_lock() -> FileLock:
    """Held for the writes that MLflow does not make safe between processes."""
    return FileLock(home_folder() / "mlflow.lock")


def _connect(uri: str) -> Store:
    mlflow.set_tracking_uri(uri)  # `models:/` URIs are resolved through this global.
    client = MlflowClient(uri)
    client.search_experiments(max_results=1)
    client.search_registered_models(max_results=1)
    return Store(uri, client)


def status_of(error: BaseException) -> int:
    """The HTTP status of a server's refusal, or 0 for another error."""
    if isinstance(error, HTTPError) and error.response is not None:  # From the artifact service.
        return error.response.status_code
    if not isinstance(error, MlflowException):
        return 0
    return int(error.get_http_status_code())


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed later."""
    if status := status_of(error):
        return status >= 500 or status == 429
    return isinstance(error, RequestException) or is_out_of_space(error)


def retry_through_outage(call: Callable[[], T], give_up: Callable[[], bool] = lambda: False) -> T:
    """Return what `call` returns, and retry it while the store has an outage."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return call()
        except Exception as error:
            if not is_transient(error) or give_up() or time.monotonic() > deadline:
                raise
            time.sleep(2)


def all_pages(search: Callable[..., PagedList[T]]) -> list[T]:
    """All results of one of the client's searches."""
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def unless_exists(create: Callable[[], object]) -> None:
    """Create something, and ignore the error if another process has created it first."""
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
