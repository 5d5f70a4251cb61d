"""The files of a `Trainer`'s checkpoint, and of the learned weights from which a warm start begins."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from rlcore.envs.fingerprint import Fingerprint
from rlcore.errors import CheckpointError
from rlcore.policy import Folder, storage
from rlcore.policy.arrays import prefixed, under
from rlcore.policy.interface import Interface

FORMAT_VERSION = 1
NamedArrays = dict[str, np.ndarray]
logger = logging.getLogger("rlcore")


class Snapshot(NamedTuple):
    """All arrays of a training core. The names of the fields are the prefixes in the file."""

    state: NamedArrays
    position: NamedArrays
    """Where the collector and the recorder stood in their episodes."""
    memory: NamedArrays
    """The replay buffer's rows that are in use."""

    def flattened(self) -> NamedArrays:
        return prefixed(**self._asdict())

    @classmethod
    def from_flattened(cls, arrays: NamedArrays) -> "Snapshot":
        return cls._make(under(f"{part}/", arrays) for part in cls._fields)


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to resume."""

    settings: dict[str, Any]
    interface: Interface
    counters: dict[str, Any]
    """The core's counters, the trainer's own totals and the history of its evaluations, as one JSON object."""
    snapshot: Snapshot
    best: NamedArrays
    """The learned arrays at the best evaluation so far."""
    fingerprint: Fingerprint | None = None
    """Of the environment on which the best policy was evaluated, if that is known."""


def save_checkpoint(folder: Folder, checkpoint: Checkpoint) -> None:
    data = {
        "settings": checkpoint.settings,
        "interface": checkpoint.interface.to_json(),
        "counters": checkpoint.counters,
        "fingerprint": checkpoint.fingerprint and asdict(checkpoint.fingerprint),
    }
    arrays = checkpoint.snapshot.flattened() | prefixed(best=checkpoint.best)
    storage.save(folder, "checkpoint", FORMAT_VERSION, data, arrays)


def verify_checkpoint(folder: Folder) -> None:
    """Raises CheckpointError unless both files are as they were saved."""
    storage.verify(folder, "checkpoint", FORMAT_VERSION)


def load_checkpoint(folder: Folder) -> Checkpoint:
    data, arrays = storage.load(folder, "checkpoint", FORMAT_VERSION)
    with storage.reading(folder):
        return Checkpoint(
            dict(data["settings"]),
            Interface.from_json(data["interface"]),
            dict(data["counters"]),
            Snapshot.from_flattened(arrays),
            under("best/", arrays),
            TypeAdapter(Fingerprint | None).validate_python(data.get("fingerprint")),
        )


def save_learned(folder: Folder, interface: Interface, architecture: Mapping[str, Any], learned: NamedArrays) -> None:
    """Weights, optimiser moments and normalisers, with the agent type and the network that they belong to."""
    data = {"interface": interface.to_json(), "design": architecture}
    storage.save(folder, "learner", FORMAT_VERSION, data, learned)


def load_learned(
    folder: Folder, interface: Interface, architecture: Mapping[str, Any]
) -> tuple[NamedArrays, Interface, str]:
    """What `save_learned` wrote, the interface to use it with, and its agent type. Another architecture is an error."""
    data, arrays = storage.load(folder, "learner", FORMAT_VERSION)
    with storage.reading(folder):
        saved = Interface.from_json(data["interface"])
        interface = continued(folder, saved, interface)
        design, kind = dict(data["design"]), data["design"].get("agent type")
        if (kind, architecture["agent type"]) == ("bc", "iql"):  # They have the same actor.
            design |= {part: architecture[part] for part in ("agent type", "critic")}
        for part, value in architecture.items():
            if (found := design.get(part)) != value:
                raise CheckpointError(f"A warm start needs the same {part}, but {folder} has {found}, not {value}.")
    return arrays, interface, kind


def continued(folder: Folder, saved: Interface, current: Interface) -> Interface:
    """The interface with which weights that were `saved` go on: the `current` one, in their units.

    A policy that goes from a log into an environment keeps the log's columns, and its ranges where they are narrower.
    """
    if saved.columns and not current.columns and not saved.mismatch(current):
        narrower = {
            name: spec
            for name, spec in saved.actions.items()
            if np.all(spec.bounds[0] >= current.actions[name].bounds[0])
            and np.all(spec.bounds[1] <= current.actions[name].bounds[1])
        }
        current = replace(current, actions={**current.actions, **narrower}, columns=saved.columns)
    require_fit(folder, saved, current)
    return current.with_units(saved.units)


def require_fit(folder: Folder, saved: Interface, current: Interface) -> None:
    if mismatch := saved.mismatch(current):
        raise CheckpointError(f"{folder} was made for other specs: {mismatch}.")
    for name, spec in saved.actions.items():
        if spec.type == "float" and spec != (now := current.actions[name]):
            logger.warning(
                f"The bounds of action {name!r} have changed, from {spec.describe()} to {now.describe()}. "
                "What was learned is stretched over the new range."
            )
