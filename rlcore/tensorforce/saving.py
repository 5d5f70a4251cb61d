"""Maps Tensorforce's `directory` and `filename` to folders of saved agents, and implements its `saver`."""

import logging
import re
import shutil
import time
from pathlib import Path
from typing import Any

import rlcore
from rlcore.errors import CheckpointError, InputError
from rlcore.tensorforce.keys import Keys

logger = logging.getLogger("rlcore")
_UNITS = "timesteps", "episodes", "updates"


def save(agent: "rlcore.Agent", directory: Path, filename: str | None, append: str | None) -> Path:
    if append not in (None, *_UNITS):
        raise InputError(f"append must be {', '.join(_UNITS)} or None, not {append!r}.")
    folder = directory / ((filename or "agent") + (f"-{getattr(agent, append)}" if append else ""))
    agent.save(folder)
    return folder


def find(directory: Path, filename: str | None) -> Path:
    """The folder of the latest agent saved as `filename` or `filename-COUNT`. Without `filename`, any name matches."""
    pattern = re.compile(rf"{re.escape(filename)}(-\d+)?" if filename else ".*")
    found = [path for path in directory.glob("*/agent.json") if pattern.fullmatch(path.parent.name)]
    if found:
        return max(found, key=lambda path: (path.stat().st_mtime_ns, len(str(path)), path)).parent
    if not filename and any(directory.glob("agent-????????????????.npz")):
        return directory
    has_json = any(directory.glob("*.json"))
    hint = " Tensorforce's own checkpoints do not load, but `rlcore convert` reads their JSON file."
    named = f" named {filename}" if filename else ""
    raise CheckpointError(f"There is no saved agent{named} in {directory}.{hint if has_json else ''}")


class Saver:
    """Saves every `frequency` units and on closing, and keeps the latest `max_checkpoints` folders that it wrote."""

    def __init__(self, given: Any, agent: "rlcore.Agent") -> None:
        keys = Keys(given, "saver", short="directory")
        self._agent, self._directory, self._name = agent, Path(keys.require("directory")), keys.take("filename")
        is_v05 = agent.notes["version"] == "0.5"
        self._unit = keys.take("unit", default="seconds" if is_v05 else "updates")
        self._every = keys.number("frequency", default=600 if is_v05 else 10)
        self._keep = keys.number("max_checkpoints", "max-checkpoints", default=10)
        if keys.take("max_hour_frequency"):
            logger.warning("saver.max_hour_frequency has no effect. Only the latest max_checkpoints are kept.")
        if keys.take("load"):
            raise InputError("saver.load is not supported. Call Agent.load for an agent that was saved.")
        if keys.unread or self._unit not in (*_UNITS, "seconds") or self._keep < 1:
            raise InputError(f"saver takes directory, filename, frequency, unit and max_checkpoints, not {given!r}.")
        self._written: list[Path] = []
        self._last = self._count()

    def _count(self) -> float:
        return time.monotonic() if self._unit == "seconds" else getattr(self._agent, self._unit)

    def save_if_due(self) -> None:
        if self._count() - self._last >= self._every:
            self.save()

    def save(self) -> None:
        folder = save(self._agent, self._directory, self._name, "timesteps" if self._unit == "seconds" else self._unit)
        self._written, self._last = [*(path for path in self._written if path != folder), folder], self._count()
        while len(self._written) > self._keep:
            shutil.rmtree(self._written.pop(0), ignore_errors=True)
