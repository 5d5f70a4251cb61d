"""Finds values in a rollout that must not be learned from, and says where they came from."""

import warnings
from collections.abc import Mapping

import numpy as np

from rlcore.errors import RlcoreWarning, TrainingError
from rlcore.memory.batch import Batch
from rlcore.policy.arrays import Array, Namespace
from rlcore.policy.faults import EMPTY_MASK_HINT, Fault
from rlcore.policy.specs import Specs

PREFIX = "fault/"


def find_faults(xp: Namespace, specs: Specs, batch: Batch) -> dict[str, Array]:
    """For each `fault/kind/name`, how far from the end of the flattened `[time, copies]` it first shows, or 0."""
    time, copies = batch.reward.shape
    countdown = np.arange(time * copies, 0, -1, dtype=np.float32).reshape(time, copies, 1)
    flags = {"reward/": ~xp.isfinite(batch.reward)}
    for name, spec in specs.items():
        state, after = batch.states[name], batch.next_states[name]
        if spec.dtype == "float32":
            flags |= {f"state/{name}": ~xp.isfinite(state), f"next/{name}": ~xp.isfinite(after)}
        if spec.dtype in ("float32", "int64"):
            flags[f"bounds/{name}"] = (state < spec.bounds[0]) | (state > spec.bounds[1])
    flags |= {f"mask/{name}": ~xp.any(mask, -1) for name, mask in batch.masks.items()}
    return {
        PREFIX + label: xp.max(xp.cast(xp.reshape(flag, (time, copies, -1)), "float32") * countdown)
        for label, flag in flags.items()
    }


def fault_error(fault: Fault, step: int) -> TrainingError:
    hint = EMPTY_MASK_HINT if fault.kind == "mask" else ""
    return TrainingError(f"{fault} in environment {fault.row} at its step {step}.{hint}")


class FaultReporter:
    """Turns the results of `find_faults` into an error, or into the one warning about bounds."""

    def __init__(self, rollout_steps: int, count: int) -> None:
        self._time, self._count, self._warned = rollout_steps, count, False

    def report(self, table: Mapping[str, np.ndarray], done: int) -> None:
        """`table` has a row for each rollout after the `done` earlier ones."""
        faults: list[tuple[int, int, str, str]] = []
        strays: list[tuple[int, int, str, str]] = []
        for label, column in table.items():
            if label.startswith(PREFIX) and column.any():
                _, kind, name = label.split("/", 2)
                row = int(np.flatnonzero(column)[0])
                time, copy = divmod(self._time * self._count - int(column[row]), self._count)
                step = (done + row) * self._time + time + (kind in ("next", "reward"))
                (strays if kind == "bounds" else faults).append((step, copy, kind, name))
        if faults:
            step, copy, kind, name = min(faults)
            raise fault_error(Fault("state" if kind == "next" else kind, name, copy), step)
        if strays and not self._warned:
            self._warned = True
            warn_of_strays([stray[-1] for stray in strays])


def warn_of_strays(names: list[str]) -> None:
    listed = ", ".join(map(repr, names))
    message = f"The observation {listed} left its declared bounds. Training goes on with it as it is."
    warnings.warn(message, RlcoreWarning, stacklevel=1)
