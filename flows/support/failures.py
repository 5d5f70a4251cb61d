"""The latest failure of each unattended flow, kept in the home for `rlcore status`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from flows.support.home import home_folder, short_hash
from rlcore.home import home, write_private

NOTIFYING = "notify"
"""The `flow` of a notification that did not arrive."""


@dataclass(frozen=True)
class Failure:
    flow: str
    name: str
    time: str
    error: str
    reason: str
    """Why the run was started, such as `a schedule`."""
    flow_run_id: str


def _file(flow: str, name: str) -> Path:
    return home() / "failures" / f"{flow}-{short_hash(name)}.json"


def save(failure: Failure) -> None:
    home_folder("failures")
    write_private(_file(failure.flow, failure.name), json.dumps(asdict(failure)))


def clear(flow: str, name: str) -> None:
    _file(flow, name).unlink(missing_ok=True)


def latest() -> list[Failure]:
    """The failures that no successful run of the same flow and name has followed, oldest first."""
    found = []
    for file in (home() / "failures").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            found.append(Failure(**json.loads(file.read_bytes())))
    return sorted(found, key=lambda failure: failure.time)
