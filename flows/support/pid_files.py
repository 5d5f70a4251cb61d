"""PID files, which say which process is executing a run. A file whose process is dead means that the run crashed."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from flows.support.home import home_folder
from flows.support.processes import Process, identify
from rlcore.home import home, write_private

Kind = Literal["flow", "mlflow"]


@dataclass(frozen=True)
class PidFile:
    path: Path
    process: Process
    owner: str
    """For an MLflow run, a digest of its store. For a flow run, `worker` if `rlcore up` started it."""

    @property
    def run_id(self) -> str:
        return self.path.stem

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def write(kind: Kind, run_id: object, owner: str = "") -> PidFile:
    """Write the PID file that says that this process is executing the run."""
    file = PidFile(home_folder("running", kind) / f"{run_id}.json", identify(), owner)
    write_private(file.path, json.dumps(asdict(file.process) | {"owner": owner}))
    return file


def read_all(kind: Kind) -> list[PidFile]:
    """All PID files of this kind, including those of dead processes."""
    found = []
    for path in (home() / "running" / kind).glob("*.json"):
        with suppress(OSError, ValueError, KeyError):  # Its run has just ended.
            data = json.loads(path.read_text())
            owner = data.pop("owner")
            found.append(PidFile(path, Process(**data), owner))
    return found
