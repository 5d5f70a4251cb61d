"""The parameters and tags that say what ran, and with which versions."""

import getpass
import json
import platform
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from flows.experiment import Experiment
from flows.tracking.metrics import valid_key
from rlcore.config import Settings
from rlcore.secrets.redaction import redact

_PACKAGES = ("rlcore", "tensorflow", "numpy", "gymnasium", "mlflow", "prefect")
_VALUE_LENGTH = 6000
_USER_TAG = "mlflow.user"


def parameters(effective: Settings, experiment: Experiment) -> dict[str, str]:
    """Every setting by its dotted key, without secrets.

    The budget and the device are logged as tags instead: a resumed run may change them, and parameters cannot change.
    """
    data = effective.model_dump(
        mode="json", include=set(Settings.model_fields), exclude={"training": {"steps", "device"}}
    )
    return dict(_flatten(redact(data | experiment.model_dump(include={"warm_start", "baselines"}))))


def _flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield valid_key(prefix + key), text[:_VALUE_LENGTH]


def owner_tags() -> dict[str, str]:
    with suppress(OSError, KeyError):
        return {_USER_TAG: getpass.getuser()}
    return {}


def is_own(run: Run) -> bool:
    """Whether this user began the run. Pruning and recovery leave other users' runs alone."""
    return run.data.tags.get(_USER_TAG) in (None, owner_tags().get(_USER_TAG))


def origin(project: Path) -> dict[str, str]:
    """Tags for the user, the versions, and the commit of the user's `project` folder."""
    tags = {"version.python": platform.python_version(), "platform": platform.platform(), **owner_tags()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            tags[f"version.{package}"] = version(package)
    with suppress(OSError, subprocess.SubprocessError):
        tags["mlflow.source.git.commit"] = _git(project, "rev-parse", "HEAD")
        tags["mlflow.source.git.dirty"] = str(bool(_git(project, "status", "--porcelain", "-uno"))).lower()
    return tags


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=5)
    return done.stdout.decode(errors="replace").strip()
