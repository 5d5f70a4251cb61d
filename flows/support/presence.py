"""Marks in the home that say which process is carrying out a run. A mark that outlives its process shows a crash."""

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
class Mark:
    path: Path
    process: Process
    owner: str
    """For an MLflow run, a digest of its store. For a flow run, `worker` if `rlcore up` started it."""

    @property
    def run_id(self) -> str:
        return self.path.stem

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def place(kind: Kind, run_id: object, owner: str = "") -> Mark:
    mark = Mark(home_folder("running", kind) / f"{run_id}.json", identify(), owner)
    write_private(mark.path, json.dumps(asdict(mark.process) | {"owner": owner}))
    return mark


def marks(kind: Kind) -> list[Mark]:
    found = []
    for path in (home() / "running" / kind).glob("*.json"):
        with suppress(OSError, ValueError, KeyError):  # Its run has just ended.
            data = json.loads(path.read_text())
            owner = data.pop("owner")
            found.append(Mark(path, Process(**data), owner))
    return found
