"""Finds NaN, infinity, empty masks and out-of-bounds observations in a rollout, and reports where they occurred."""

import warnings
from collections.abc import Mapping

import numpy as np

from rlcore.errors import RlcoreWarning, TrainingError
from rlcore.memory.batch import Batch
from rlcore.policy import Specs
from rlcore.policy.arrays import Array, Namespace
from rlcore.policy.faults import EMPTY_MASK_HINT, Fault

_PREFIX = "fault/"


def find_faults(xp: Namespace, specs: Specs, batch: Batch) -> dict[str, Array]:
    """A metric for each `fault/kind/name`, so that compiled code can return it: 0 if the fault does not occur.

    Otherwise it is the position of the first occurrence in the flattened `[time, copies]`, counted from the end.
    """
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
        _PREFIX + label: xp.max(xp.cast(xp.reshape(flag, (time, copies, -1)), "float32") * countdown)
        for label, flag in flags.items()
    }


def fault_error(fault: Fault, step: int) -> TrainingError:
    hint = EMPTY_MASK_HINT if fault.kind == "mask" else ""
    return TrainingError(f"{fault} in environment {fault.row} at its step {step}.{hint}")


class FaultReporter:
    """Turns the results of `find_faults` into an error, or for bounds into a single warning."""

    def __init__(self, rollout_steps: int, count: int) -> None:
        self._time, self._count, self._warned = rollout_steps, count, False

    def check(self, table: Mapping[str, np.ndarray], index: int) -> dict[str, np.ndarray]:
        """Returns the other metrics. The table's first row belongs to the run's rollout number `index`."""
        faults: list[tuple[int, int, str, str]] = []
        out_of_bounds: list[tuple[int, int, str, str]] = []
        for label, column in table.items():
            if label.startswith(_PREFIX) and column.any():
                _, kind, name = label.split("/", 2)
                row = int(np.flatnonzero(column)[0])
                time, copy = divmod(self._time * self._count - int(column[row]), self._count)
                step = (index + row) * self._time + time + (kind in ("next", "reward"))
                (out_of_bounds if kind == "bounds" else faults).append((step, copy, kind, name))
        if faults:
            step, copy, kind, name = min(faults)
            raise fault_error(Fault("state" if kind == "next" else kind, name, copy), step)
        if out_of_bounds and not self._warned:
            self._warned = True
            warn_out_of_bounds([name for *_, name in out_of_bounds])
        return {name: column for name, column in table.items() if not name.startswith(_PREFIX)}


def warn_out_of_bounds(names: list[str]) -> None:
    listed = ", ".join(map(repr, names))
    message = f"The observation {listed} left its declared bounds. Training goes on with it as it is."
    warnings.warn(message, RlcoreWarning, stacklevel=1)
