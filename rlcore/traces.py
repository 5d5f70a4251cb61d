"""Reads and writes traces: compressed NumPy files of recorded episodes. Tensorforce's traces can be read too.

The steps of a file's episodes are concatenated along the first axis. `docs/formats.md` lists the keys.
"""

import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile

from rlcore.backend.ram import require_room
from rlcore.envs.arguments import agent_actions, require_allowed
from rlcore.envs.vector import Columns, Observations
from rlcore.errors import InputError
from rlcore.policy import NUMPY, Interface
from rlcore.policy.faults import first_fault
from rlcore.policy.limits import unpacked_bytes
from rlcore.policy.storage import Folder, durable, require_checksums

FORMAT_VERSION = 1
_MEMORY_FACTOR = 2
"""A trace is in memory twice while it loads: as read from the file, and converted to the agent's units."""
_MEMORY_ADVICE = "Learn from fewer or smaller traces."


@dataclass(frozen=True)
class TraceFile:
    """A summary of one trace file."""

    path: str
    sha256: str
    episodes: int
    steps: int
    reward_sum: float


class Trace(NamedTuple):
    """A file's steps, checked against an interface and in the agent's units."""

    file: TraceFile
    observations: Observations
    actions: Columns
    reward: np.ndarray
    terminal: np.ndarray
    last: Observations
    """The final observation of each episode."""


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write a trace atomically, so that no reader sees a partial file."""
    temporary = path.with_suffix(".tmp")
    try:
        with durable(temporary) as file:
            np.savez_compressed(file, allow_pickle=False, version=np.array(FORMAT_VERSION), **arrays)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def trace_paths(folder: Folder) -> list[Path]:
    """The folder's `.npz` files, sorted by the numbers in their names. `folder` may also be a single file."""
    root = Path(folder).expanduser()
    if root.suffix.lower() in (".csv", ".tsv", ".parquet"):
        raise InputError(f"{root} is a table, and no trace. Learn from it through the section dataset.")
    found = root.glob("[!.]*.npz")
    # Leave out pipes and devices, which could block. A broken link stays, and is reported when it is read.
    paths = [root] if root.is_file() else [path for path in found if path.is_file() or not path.exists()]
    if not paths:
        reason = "no file ends in .npz" if root.is_dir() else "no folder"
        raise InputError(f"There are no traces in {root}: {reason}.")
    return sorted(paths, key=natural_order)


def natural_order(path: Path) -> str:
    """A key by which file 2 comes before file 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def describe(folder: Folder) -> list[TraceFile]:
    """A summary of each trace in a folder. This needs no specs."""
    return [read(path)[0] for path in trace_paths(folder)]


def load(folder: Folder, interface: Interface) -> list[Trace]:
    """Load every trace in a folder. If one does not match the interface, the error names its file and key."""
    return [checked(*read(path), interface) for path in trace_paths(folder)]


def _key_error(path: Folder, key: str, problem: object) -> InputError:
    return InputError(f"The trace {path} cannot be used, at its key {key!r}: {problem}")


def _unpack(path: Path, content: bytes) -> Columns:
    arrays, key = {}, ""
    try:
        with NpzFile(io.BytesIO(content), allow_pickle=False) as file:
            assert file.zip is not None
            require_room(f"The trace {path}", _MEMORY_FACTOR * unpacked_bytes(file.zip), _MEMORY_ADVICE)
            for key in file.files:
                arrays[key] = np.asarray(file[key])
            key = ""
            require_checksums(file.zip)
    except InputError:
        raise
    except Exception as error:  # A single changed byte can make zipfile or NumPy raise almost any error.
        # A truncated file has no zip directory, so the key is read from the last entry's header.
        entry_names = re.findall(rb"PK\x03\x04.{26}([^\x00-\x1f]+?)\.npy", content, re.DOTALL)
        key = key or (entry_names[-1].decode(errors="replace") if entry_names else "")
        raise _key_error(path, key, f"The file is cut off or damaged ({type(error).__name__}: {error}).") from None
    return arrays


def read(path: Path) -> tuple[TraceFile, Columns]:
    try:
        require_room(f"The trace {path}", _MEMORY_FACTOR * path.stat().st_size, _MEMORY_ADVICE)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"The trace {path} cannot be read: {error.strerror}.") from None
    arrays = _unpack(path, content)
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise _key_error(path, key, "It holds no numbers.")
    if (version := arrays.pop("version", np.array(0)).max(initial=0)) > FORMAT_VERSION:
        raise _key_error(path, "version", f"The format version {version} is newer than this rlcore. Upgrade rlcore.")
    for key in ("terminal", "reward"):
        if key not in arrays or not arrays[key].size or (arrays[key].size,) != arrays[key].shape[:1]:
            raise _key_error(path, key, "It is missing, or does not have one number for each step.")
    terminal, reward = arrays["terminal"].ravel(), arrays["reward"].ravel()
    if not np.isin(terminal, (0, 1, 2)).all() or not terminal[-1]:
        raise _key_error(path, "terminal", "The last episode is cut off, or a value is not 0, 1 or 2.")
    episodes = int(np.count_nonzero(terminal))
    for key, array in arrays.items():
        if array.shape[:1] != (rows := episodes if key.startswith(("last_states/", "last_masks/")) else len(terminal),):
            raise _key_error(path, key, f"Its shape is {array.shape}, but 'terminal' asks for {rows} rows.")
    if not np.isfinite(reward).all():
        raise _key_error(path, "reward", f"It is not finite in row {np.isfinite(reward).argmin()}.")
    digest = hashlib.sha256(content).hexdigest()
    return TraceFile(str(path.absolute()), digest, episodes, len(terminal), float(reward.sum(dtype=float))), arrays


def checked(file: TraceFile, arrays: Columns, interface: Interface) -> Trace:
    present = list(arrays)
    terminal, reward = arrays.pop("terminal").ravel().astype(np.int64), arrays.pop("reward").ravel()
    ends = np.flatnonzero(terminal)

    @contextmanager
    def taking(*keys: str) -> Iterator[np.ndarray]:
        key = next((key for key in keys if key in arrays), None)
        if key is None:
            raise _key_error(file.path, keys[0], f"It is missing, so the trace has other specs. It has {present}.")
        try:
            yield arrays.pop(key)
        except InputError as error:
            raise _key_error(file.path, key, error) from None

    def possible_keys(group: str, name: str, names: Mapping[str, object]) -> tuple[str, ...]:
        """The keys used by rlcore and Tensorforce 0.6, by 0.5, and for a single state or action that has no name."""
        return f"{group}/{name}", name, *((group, group[:-1], f"{group}/{group[:-1]}") if len(names) == 1 else ())

    observations, last, actions = Observations({}, {}), Observations({}, {}), {}
    for name in interface.states:
        with taking(*possible_keys("states", name, interface.states)) as values:
            observations.states[name] = _states(interface, name, values)
        last.states[name] = observations.states[name][ends]
        if keys := [key for key in (f"last_states/{name}", "last_states/state") if key in arrays]:
            with taking(*keys) as values:
                last.states[name] = _states(interface, name, values)
    for name, spec in interface.actions.items():
        masks = f"masks/{name}", f"{name}_mask", f"states/{name}_mask"
        if spec.choices and set(masks) & arrays.keys():
            with taking(*masks) as values:
                observations.masks[name] = _masks(name, spec.possible, values)
            last.masks[name] = observations.masks[name][ends]
            if f"last_masks/{name}" in arrays:
                with taking(f"last_masks/{name}") as values:
                    last.masks[name] = _masks(name, spec.possible, values)
        with taking(*possible_keys("actions", name, interface.actions)) as values:
            actions[name] = agent_actions(interface, name, values, (file.steps,))
            if name in observations.masks:
                require_allowed(name, actions[name], observations.masks[name])
    if arrays:
        specs = f"The states here are {list(interface.states)}, and the actions {list(interface.actions)}."
        raise _key_error(file.path, next(iter(arrays)), f"The trace has other specs. {specs}")
    return Trace(file, observations, actions, reward.astype(np.float32), terminal, last)


def _states(interface: Interface, name: str, values: np.ndarray) -> np.ndarray:
    spec, states = interface.states[name], interface.read_state(name, values, (len(values),))
    if fault := first_fault({name: states}, {}):
        raise InputError(f"{fault}, in row {fault.row}.")
    if spec.num_values and ((states < 0) | (states > spec.bounds[1])).any():
        raise InputError(f"The observation {name!r} is not {spec.describe()}: it has a value that does not exist.")
    return states


def _masks(name: str, possible: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.shape[1:] != possible.shape:
        raise InputError(f"A mask of action {name!r} has the shape {possible.shape}, not {values.shape[1:]}.")
    return (values > 0) & possible


def as_experience(trace: Trace, interface: Interface) -> dict[str, Any]:
    """The arguments of `Agent.experience` for a trace."""
    ends = np.flatnonzero(trace.terminal)

    def as_states(batch: Observations) -> Columns:
        return interface.environment_states(batch.states) | {f"{name}_mask": x for name, x in batch.masks.items()}

    states = as_states(trace.observations)
    next_states = {name: np.roll(x, -1, 0) for name, x in states.items()}
    for name, values in as_states(trace.last).items():
        next_states[name][ends] = values
    return {
        "states": states,
        "actions": interface.to_environment(NUMPY, trace.actions),
        "reward": trace.reward,
        "terminal": trace.terminal,
        "next_states": next_states,
    }
