"""Keeps two projects whose environments have the same default name, such as `make_env`, from sharing a champion."""

from pathlib import Path

from mlflow.entities import Run

from flows.experiment import Experiment
from flows.tracking import fingerprints
from flows.tracking.store import Store
from rlcore.config import EnvironmentSettings
from rlcore.envs.folders import code_files
from rlcore.envs.splits import Splits
from rlcore.errors import InputError

_RUNS = 200


def require_own_name(store: Store, experiment: Experiment) -> None:
    """Raise InputError if the name was not given, and earlier runs of that name are all on another environment."""
    known = None if experiment.is_named else store.client.get_experiment_by_name(experiment.name)
    runs = store.client.search_runs([known.experiment_id], max_results=_RUNS) if known else []
    logs = {Path(path).parent for run in runs if (path := run.data.params.get("dataset.path"))}
    if experiment.dataset and logs:
        if Path(experiment.dataset.path).parent not in logs:
            raise InputError(f"the name {experiment.name!r} belongs to a log in {min(logs)}. Choose a name with --name")
        return
    others = list({(each.id, each.path): each for run in runs if (each := _environment_of(run))}.values())
    if not others or any(_is_same(experiment.environment, each) for each in others):
        return
    digests = {run.data.tags.get(fingerprints.TAG) for run in runs}
    if _origin(experiment.environment)[0] and Splits(experiment).fingerprint.digest in digests:
        return  # The project has been moved or copied.
    raise InputError(
        f"the name {experiment.name!r} belongs to another environment, {others[0].id}"
        + (f" in {others[0].path}" if others[0].path else "")
        + f". Choose a name with --name, which may be {experiment.name!r} if this is the same project"
    )


def _environment_of(run: Run) -> EnvironmentSettings | None:
    """None for a run that trains nothing, or whose environment was an unnamed Python object."""
    name, path = (run.data.params.get(f"environment.{key}", "null") for key in ("id", "path"))
    if name == "null" or name.startswith("<"):
        return None
    return EnvironmentSettings(id=name, path=None if path == "null" else path)


def _origin(environment: EnvironmentSettings) -> tuple[Path | None, str]:
    """The user's file that defines the environment, if it exists, and the name in it."""
    is_here = environment.path is None or Path(environment.path).is_dir()
    files = code_files(environment.model_copy(update={"wrappers": ()})) if is_here else []
    return next(iter(files), None), environment.id.rpartition(":")[2]


def _is_same(own: EnvironmentSettings, other: EnvironmentSettings) -> bool:
    (file, name), theirs = _origin(own), _origin(other)
    if file or theirs[0] or (other.path and other.id.rpartition(":")[0].endswith(".py")):
        return (file, name) == theirs
    packages = {each.id.rpartition(":")[0].partition(".")[0] for each in (own, other)} - {"", "gymnasium"}
    return name == theirs[1] and len(packages) <= 1
