"""The format of traces: compressed NumPy files of whole episodes, end to end. Tensorforce's own load too.

`docs/formats.md` lists the keys.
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
from rlcore.policy.arrays import NUMPY
from rlcore.policy.faults import first_fault
from rlcore.policy.interface import Interface
from rlcore.policy.limits import unpacked_bytes
from rlcore.policy.storage import Folder, durable, require_checksums

FORMAT_VERSION = 1
_COPIES = 2
"""As it was read, and in the agent's units."""
_SMALLER = "Learn from fewer or smaller traces."


@dataclass(frozen=True)
class TraceFile:
    """What one file holds."""

    path: str
    sha256: str
    episodes: int
    steps: int
    reward_sum: float


class Trace(NamedTuple):
    """A file's steps, checked against an interface and in the agent's units."""

    file: TraceFile
    seen: Observations
    actions: Columns
    reward: np.ndarray
    terminal: np.ndarray
    last: Observations
    """A row for each episode."""


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """A reader finds the whole file or none."""
    draft = path.with_suffix(".tmp")
    try:
        with durable(draft) as file:
            np.savez_compressed(file, allow_pickle=False, version=np.array(FORMAT_VERSION), **arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def trace_paths(folder: Folder) -> list[Path]:
    """The folder's `.npz` files in the order of the numbers in their names, or the one file that it is."""
    root = Path(folder).expanduser()
    paths = [root] if root.is_file() else [path for path in root.glob("[!.]*.npz") if not _is_special(path)]
    if not paths:
        raise InputError(
            f"There are no traces in {root}: " + ("no file ends in .npz." if root.is_dir() else "no folder.")
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def _is_special(path: Path) -> bool:
    """Reading a pipe or a device may never end. A broken link is left for the reader to report."""
    return path.exists() and not path.is_file()


def describe(folder: Folder) -> list[TraceFile]:
    """Counts for each trace in a folder. This needs no specs."""
    return [_open(path)[0] for path in trace_paths(folder)]


def load(folder: Folder, interface: Interface) -> list[Trace]:
    """Each trace in a folder. Raises an error that names the file and the key unless all of them fit."""
    return [_fitted(*_open(path), interface) for path in trace_paths(folder)]


def _problem(path: Folder, key: str, problem: object) -> InputError:
    return InputError(f"The trace {path} cannot be used, at its key {key!r}: {problem}")


def _arrays(path: Path, content: bytes) -> Columns:
    arrays, key = {}, ""
    try:
        with NpzFile(io.BytesIO(content), allow_pickle=False) as file:
            assert file.zip is not None
            require_room(f"The trace {path}", _COPIES * unpacked_bytes(file.zip), _SMALLER)
            for key in file.files:
                arrays[key] = np.asarray(file[key])
            key = ""
            require_checksums(file.zip)
    except InputError:
        raise
    except Exception as error:  # one changed byte can make zipfile and NumPy raise nearly anything
        begun = re.findall(rb"PK\x03\x04.{26}([^\x00-\x1f]+?)\.npy", content, re.DOTALL)
        key = key or (begun[-1].decode(errors="replace") if begun else "")
        raise _problem(path, key, f"The file is cut off or damaged ({type(error).__name__}: {error}).") from None
    return arrays


def _open(path: Path) -> tuple[TraceFile, Columns]:
    try:
        require_room(f"The trace {path}", _COPIES * path.stat().st_size, _SMALLER)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"The trace {path} cannot be read: {error.strerror}.") from None
    arrays = _arrays(path, content)
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise _problem(path, key, "It holds no numbers.")
    if (version := arrays.pop("version", np.array(0)).max(initial=0)) > FORMAT_VERSION:
        raise _problem(path, "version", f"The format version {version} is newer than this rlcore. Upgrade rlcore.")
    for key in ("terminal", "reward"):
        if key not in arrays or not arrays[key].size or (arrays[key].size,) != arrays[key].shape[:1]:
            raise _problem(path, key, "It is missing, or does not have one number for each step.")
    terminal, reward = arrays["terminal"].ravel(), arrays["reward"].ravel()
    if not np.isin(terminal, (0, 1, 2)).all() or not terminal[-1]:
        raise _problem(path, "terminal", "The last episode is cut off, or a value is not 0, 1 or 2.")
    episodes = int(np.count_nonzero(terminal))
    for key, array in arrays.items():
        if array.shape[:1] != (rows := episodes if key.startswith(("last_states/", "last_masks/")) else len(terminal),):
            raise _problem(path, key, f"Its shape is {array.shape}, but 'terminal' asks for {rows} rows.")
    if not np.isfinite(reward).all():
        raise _problem(path, "reward", f"It is not finite in row {np.isfinite(reward).argmin()}.")
    digest = hashlib.sha256(content).hexdigest()
    return TraceFile(str(path.absolute()), digest, episodes, len(terminal), float(reward.sum(dtype=float))), arrays


def _fitted(file: TraceFile, arrays: Columns, interface: Interface) -> Trace:
    present = list(arrays)
    terminal, reward = arrays.pop("terminal").ravel().astype(np.int64), arrays.pop("reward").ravel()
    ends = np.flatnonzero(terminal)

    @contextmanager
    def taking(*keys: str) -> Iterator[np.ndarray]:
        key = next((key for key in keys if key in arrays), None)
        if key is None:
            raise _problem(file.path, keys[0], f"It is missing, so the trace has other specs. It has {present}.")
        try:
            yield arrays.pop(key)
        except InputError as error:
            raise _problem(file.path, key, error) from None

    def spellings(group: str, name: str, names: Mapping[str, object]) -> tuple[str, ...]:
        """Ours and Tensorforce 0.6's, 0.5's, and for a value that is alone those of an unnamed one."""
        return f"{group}/{name}", name, *((group, group[:-1], f"{group}/{group[:-1]}") if len(names) == 1 else ())

    seen, last, actions = Observations({}, {}), Observations({}, {}), {}
    for name in interface.states:
        with taking(*spellings("states", name, interface.states)) as values:
            seen.states[name] = _states(interface, name, values)
        last.states[name] = seen.states[name][ends]
        if keys := [key for key in (f"last_states/{name}", "last_states/state") if key in arrays]:
            with taking(*keys) as values:
                last.states[name] = _states(interface, name, values)
    for name, spec in interface.actions.items():
        masks = f"masks/{name}", f"{name}_mask", f"states/{name}_mask"
        if spec.choices and set(masks) & arrays.keys():
            with taking(*masks) as values:
                seen.masks[name] = _masks(name, spec.possible, values)
            last.masks[name] = seen.masks[name][ends]
            if f"last_masks/{name}" in arrays:
                with taking(f"last_masks/{name}") as values:
                    last.masks[name] = _masks(name, spec.possible, values)
        with taking(*spellings("actions", name, interface.actions)) as values:
            actions[name] = agent_actions(interface, name, values, (file.steps,))
            if name in seen.masks:
                require_allowed(name, actions[name], seen.masks[name])
    if arrays:
        specs = f"The states here are {list(interface.states)}, and the actions {list(interface.actions)}."
        raise _problem(file.path, next(iter(arrays)), f"The trace has other specs. {specs}")
    return Trace(file, seen, actions, reward.astype(np.float32), terminal, last)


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

    def shown(seen: Observations) -> Columns:
        return interface.environment_states(seen.states) | {f"{name}_mask": x for name, x in seen.masks.items()}

    states, following = shown(trace.seen), {name: np.roll(x, -1, 0) for name, x in shown(trace.seen).items()}
    for name, values in shown(trace.last).items():
        following[name][ends] = values
    actions = interface.to_environment(NUMPY, trace.actions)
    return {
        "states": states,
        "actions": actions,
        "reward": trace.reward,
        "terminal": trace.terminal,
        "next_states": following,
    }
