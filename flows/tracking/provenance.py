"""Records what ran: its parameters, the versions of the code, and the data that it learned from."""

import getpass
import hashlib
import json
import platform
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Run

from flows.tracking.metrics import valid_key
from flows.tracking.store import Store
from rlcore.config import Settings
from rlcore.secrets.redaction import redact
from rlcore.traces import TraceFile

_TRACES_FILE = "demonstrations.json"
_PACKAGES = ("rlcore", "tensorflow", "numpy", "gymnasium", "mlflow", "prefect")
_VALUE_LENGTH = 6000
_USER_TAG = "mlflow.user"


def parameters(effective: Settings, warm_start: str | None) -> dict[str, str]:
    """Every setting by its dotted key, without secrets.

    The budget and the device are logged as tags instead: a resumed run may change them, and parameters cannot change.
    """
    data = effective.model_dump(
        mode="json", include=set(Settings.model_fields), exclude={"training": {"steps", "device"}}
    )
    return dict(_flatten(redact(data | {"warm_start": warm_start})))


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


def log_traces(store: Store, run_id: str, files: Sequence[TraceFile]) -> None:
    """Each folder becomes an input dataset, whose digest follows its content. An artifact lists the files."""
    inputs = []
    for folder in dict.fromkeys(Path(file.path).parent for file in files):
        own = [file for file in files if Path(file.path).parent == folder]
        digest = hashlib.sha256("".join(sorted({file.sha256 for file in own})).encode()).hexdigest()[:32]
        profile = {"files": len(own), "episodes": sum(f.episodes for f in own), "steps": sum(f.steps for f in own)}
        source = json.dumps({"uri": str(folder)})
        dataset = Dataset(folder.name[:250] or "traces", digest, "local", source, profile=json.dumps(profile))
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", "demonstrations")]))
    if inputs:
        store.client.log_inputs(run_id, inputs)
        store.client.log_dict(run_id, {"files": [asdict(file) for file in files]}, _TRACES_FILE)
