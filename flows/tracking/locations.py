"""Where artifacts are stored. MLflow has no call to change their paths, so this module edits its database directly."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import Connection, NullPool, String, column, create_engine, func, literal, select, table, update

from flows.support.home import home_folder
from rlcore.errors import InputError
from rlcore.home import home

VARIABLE = "RLCORE_ARTIFACT_ROOT"
_FOLDER = "artifacts"
_RUNS = table("runs", column("run_uuid", String), column("artifact_uri", String))
_EXPERIMENTS = table("experiments", column("experiment_id"), column("artifact_location", String))
_PATHS: tuple[Any, ...] = (
    _RUNS.c.artifact_uri,
    *table("logged_models", column("artifact_location", String)).c,
    *table("model_versions", column("storage_location", String), column("source", String)).c,
    _EXPERIMENTS.c.artifact_location,
)
_RUN_ROOT = func.substring(_RUNS.c.artifact_uri, 1, func.char_length(_RUNS.c.artifact_uri) - 43)
"""A run's artifact location without its last 43 characters: a slash, the run id and `/artifacts`."""


def is_database(uri: str) -> bool:
    return urlsplit(uri).scheme.partition("+")[0] in DATABASE_ENGINES


def shared_root() -> str | None:
    """The URI under RLCORE_ARTIFACT_ROOT, if set. Folders that all users write to get the root's permissions."""
    if not (given := os.environ.get(VARIABLE, "").strip()):
        return None
    uri = given.rstrip("/") if "://" in given else Path(given).expanduser().absolute().as_uri()
    if root := _local(uri):
        try:
            root.mkdir(parents=True, exist_ok=True)
            for folder in (root / "rlcore", root / "rlcore/models"):
                with suppress(FileExistsError):
                    folder.mkdir()
                    folder.chmod(stat.S_IMODE(root.stat().st_mode))
        except OSError as error:
            raise InputError(f"cannot write to {VARIABLE}={given}: {error.strerror}") from None
    return f"{uri}/rlcore"


def for_new_experiments() -> str:
    return shared_root() or home_folder(_FOLDER).as_uri()


def _local(location: str) -> Path | None:
    return Path(local_file_uri_to_path(location)) if urlsplit(location).scheme in ("", "file") else None


def home_of(location: str) -> Path | None:
    """The home whose `artifacts` folder is `location`, if any. An unreadable parent folder is assumed to be a home."""
    if (folder := _local(location)) is None or folder.name != _FOLDER:
        return None
    is_open = os.access(folder.parent, os.X_OK)
    return folder.parent if not is_open or (folder.parent / "mlflow.lock").exists() else None


def other_home(location: str) -> Path | None:
    found = home_of(location)
    return found if found and os.path.realpath(found) != os.path.realpath(home()) else None


def require_not_in_another_home(what: str, location: str) -> None:
    """Raise InputError if `location`, an experiment's artifact location, lies in another home."""
    if other := other_home(location):
        raise InputError(
            f"{what} keeps its files in another home, {other}. For new runs that you share, all users set {VARIABLE} "
            "to one folder or object store. For runs of your own, choose another --name"
        )


def require_write_access(what: str, location: str) -> None:
    if (folder := _local(location)) and os.path.isdir(folder) and not os.access(folder, os.W_OK):  # noqa: PTH112
        raise InputError(f"{what} keeps its files in {folder}, which you may not write to")


@contextmanager
def _transaction(uri: str) -> Iterator[Connection]:
    options = {"timeout": 60} if uri.startswith("sqlite") else {}
    with create_engine(uri, poolclass=NullPool, connect_args=options).begin() as connection:
        yield connection


def set_location(uri: str, experiment_id: str, location: str) -> None:
    """Change where the experiment's future runs and models store their artifacts."""
    with _transaction(uri) as database:
        wanted = _EXPERIMENTS.c.experiment_id == int(experiment_id)
        database.execute(update(_EXPERIMENTS).where(wanted).values(artifact_location=location))


def follow_moved_home(uri: str, is_in_home: bool) -> None:
    """Update the artifact paths in the database after the home has been moved or copied.

    A database outside the home is shared by all copies of the home, so it is updated only once the old home is gone.
    """
    own = (home() / _FOLDER).as_uri()
    with _transaction(uri) as database:
        known = set(database.scalars(select(_RUN_ROOT).where(_RUNS.c.artifact_uri.like("file:%/artifacts")).distinct()))
        of_experiments = database.scalars(select(_EXPERIMENTS.c.artifact_location).distinct())
        for old in {*known, *of_experiments} - {own}:
            if (folder := _local(old or "")) is None or folder.name != _FOLDER:
                continue
            is_gone = _is_gone(folder)
            if old in known:
                is_ours = (is_in_home or is_gone) and _has_files_here(database, old)
            else:
                is_ours = is_in_home and (is_gone or home_of(old) is not None)
            for path in _PATHS if is_ours else ():
                is_inside = (path == old) | path.startswith(f"{old}/", autoescape=True)
                moved = literal(own).concat(func.substring(path, len(old) + 1, func.char_length(path)))
                database.execute(update(path.table).where(is_inside).values({path: moved}))


def _is_gone(folder: Path) -> bool:
    try:
        return not folder.exists()
    except PermissionError:
        return False


def _has_files_here(database: Connection, location: str) -> bool:
    here = home() / _FOLDER
    found = database.scalars(select(_RUNS.c.run_uuid).where(_RUN_ROOT.in_([location]))).all()
    return here.is_dir() and not {folder.name for folder in here.iterdir()}.isdisjoint(found)
