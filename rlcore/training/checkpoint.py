"""The formats of a checkpoint, and of the learner's state from which a warm start begins."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from rlcore.envs.fingerprint import Fingerprint
from rlcore.errors import CheckpointError
from rlcore.evaluation.selection import Selection
from rlcore.policy import storage
from rlcore.policy.interface import Interface, Units
from rlcore.policy.storage import Folder
from rlcore.traces import TraceFile

FORMAT_VERSION = 1
Named = dict[str, np.ndarray]
logger = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Counters:
    """How far a run has come."""

    rollouts: int = 0
    episodes: int = 0
    updates: int = 0
    gradient_steps: int = 0
    train_seconds: float = 0.0
    evaluated_steps: int | None = None
    best_steps: int | None = None
    best_return: float | None = None
    traces: tuple[TraceFile, ...] = ()
    """The demonstrations that were learned from."""
    environment_errors: int = 0
    selection: Selection = field(default_factory=Selection)


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on."""

    settings: dict[str, Any]
    interface: Interface
    counters: Counters
    state: Named
    best: Named
    """What had been learned at the best evaluation so far."""
    position: Named
    """Where the host driver's environments stood."""
    memory: Named
    """The replay memory's rows that are in use."""
    fingerprint: Fingerprint | None = None
    """Of the environment on which the best policy was evaluated, if that is known."""


_PARTS = "state", "best", "position", "memory"


def save_checkpoint(folder: Folder, checkpoint: Checkpoint) -> None:
    data = {
        "settings": checkpoint.settings,
        "interface": checkpoint.interface.to_json(),
        "counters": asdict(checkpoint.counters),
        "fingerprint": checkpoint.fingerprint and checkpoint.fingerprint.to_json(),
    }
    arrays = {f"{part}/{name}": value for part in _PARTS for name, value in getattr(checkpoint, part).items()}
    storage.save(folder, "checkpoint", FORMAT_VERSION, data, arrays)


def verify_checkpoint(folder: Folder) -> None:
    """Raises CheckpointError unless both files are as they were saved."""
    storage.verify(folder, "checkpoint", FORMAT_VERSION)


def load_checkpoint(folder: Folder) -> Checkpoint:
    data, arrays = storage.load(folder, "checkpoint", FORMAT_VERSION)
    parts: dict[str, Named] = {part: {} for part in _PARTS}
    with storage.reading(folder):
        for path, value in arrays.items():
            part, name = path.split("/", 1)
            parts[part][name] = value
        return Checkpoint(
            dict(data["settings"]),
            Interface.from_json(data["interface"]),
            TypeAdapter(Counters).validate_python(data["counters"]),
            **parts,
            fingerprint=Fingerprint.from_json(data["fingerprint"]) if data.get("fingerprint") else None,
        )


def save_learned(folder: Folder, interface: Interface, design: Mapping[str, Any], learned: Named) -> None:
    """Weights, optimiser moments and normalisers, with the agent type and the network that they belong to."""
    storage.save(folder, "learner", FORMAT_VERSION, {"interface": interface.to_json(), "design": design}, learned)


def learned_units(folder: Folder, interface: Interface) -> Units:
    """The units in which the learner that `save_learned` wrote takes the states of `interface`."""
    with storage.reading(folder):
        saved = Interface.from_json(storage.load(folder, "learner", FORMAT_VERSION)[0]["interface"])
    return {} if saved.mismatch(interface) else saved.units


def load_learned(folder: Folder, interface: Interface, design: Mapping[str, Any]) -> Named:
    """What `save_learned` wrote, if it means the same for an agent of this design."""
    data, arrays = storage.load(folder, "learner", FORMAT_VERSION)
    with storage.reading(folder):
        require_fit(folder, Interface.from_json(data["interface"]), interface)
        for part, value in design.items():
            if data["design"][part] != value:
                raise CheckpointError(
                    f"A warm start needs the same {part}, but {folder} has {data['design'][part]}, not {value}."
                )
    return arrays


def require_fit(folder: Folder, saved: Interface, current: Interface) -> None:
    if mismatch := saved.mismatch(current):
        raise CheckpointError(f"{folder} was made for other specs: {mismatch}.")
    for name, spec in saved.actions.items():
        if spec.type == "float" and spec != (now := current.actions[name]):
            logger.warning(
                f"The bounds of action {name!r} have changed, from {spec.describe()} to {now.describe()}. "
                "What was learned is stretched over the new range."
            )
