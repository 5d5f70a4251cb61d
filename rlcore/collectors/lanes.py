"""The episodes of the user's own loop: one lane for each `parallel` index, and batches from their steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rlcore.envs.vector import Columns, Observations
from rlcore.memory.batch import Batch, from_arrays, to_arrays
from rlcore.policy.arrays import Arrays, prefixed, under
from rlcore.training.build import Learner


class Step(NamedTuple):
    """A transition whose arrays have one row. Until the next state is known, its own stands in."""

    frames: Arrays
    masks: Arrays
    """Only those that were given."""
    internals: Arrays
    actions: Arrays
    age: int
    next_frames: Arrays
    next_masks: Arrays
    reward: float = 0.0
    terminal: int = 0


class Phase(IntEnum):
    """What a lane's latest step lacks."""

    NOTHING = 0
    REWARD = 1
    NEXT_STATE = 2


@dataclass
class Lane:
    internals: Arrays
    """The recurrent state after the latest step."""
    latest: Step | None = None
    """None between episodes."""
    phase: Phase = Phase.NOTHING
    shown: Observations = field(default_factory=lambda: Observations({}, {}))
    """The latest step's observation as it came, for a recorder."""
    total: float = 0.0
    demonstrated: bool = False
    """The running episode comes from `experience`."""
    steps: list[Step] = field(default_factory=list)
    """Whole transitions that the learner has not been given yet."""

    @property
    def age(self) -> int:
        """The steps that the running episode has begun."""
        return self.latest.age + 1 if self.latest else 0


def stacked(learner: Learner, columns: Sequence[Sequence[Step]], time: int) -> Batch:
    """Steps as `[time, columns]`. What a column lacks is padding."""
    interface, lead = learner.algorithm.interface, (time, len(columns))
    steps = [step for column in columns for step in column]
    valid = np.arange(time)[:, None] < [len(column) for column in columns]
    places = np.nonzero(valid.T)[::-1]

    def spread(rows: Sequence[np.ndarray], padding: np.ndarray) -> np.ndarray:
        array = np.broadcast_to(padding, lead + padding.shape).copy()
        if rows:
            array[places] = np.concatenate(rows)
        return array

    def group(name: str, paddings: Mapping[str, np.ndarray]) -> Columns:
        given = [getattr(step, name) for step in steps]
        return {key: spread([row.get(key, x[None]) for row in given], x) for key, x in paddings.items()}

    def scalar(name: str, dtype: str) -> np.ndarray:
        return spread([np.array([getattr(step, name) for step in steps], dtype)], np.zeros((), dtype))

    specs = learner.preprocessing.stored | learner.preprocessing.past
    frames, actions = ({n: np.zeros(s.shape, s.dtype) for n, s in part.items()} for part in (specs, interface.actions))
    masks, terminal = interface.completed({}), scalar("terminal", "int64")
    return Batch(
        states=group("frames", frames),
        masks=group("masks", masks),
        internals=group("internals", {name: np.zeros(shape, np.float32) for name, shape in learner.internals.items()}),
        actions=group("actions", actions),
        reward=scalar("reward", "float32"),
        terminated=terminal == 1,
        truncated=terminal == 2,
        next_states=group("next_frames", frames),
        next_masks=group("next_masks", masks),
        age=scalar("age", "int64"),
        valid=valid.astype(np.float32),
        extras={},
    )


def _unstacked(batch: Batch) -> list[Step]:
    """The inverse of `stacked`, for one column."""

    def step(time: int) -> Step:
        groups = batch.states, batch.masks, batch.internals, batch.actions, batch.next_states, batch.next_masks
        *before, frames, masks = ({name: value[time] for name, value in group.items()} for group in groups)
        terminal = int(batch.terminated[time, 0]) or 2 * int(batch.truncated[time, 0])
        return Step._make([*before, int(batch.age[time, 0]), frames, masks, float(batch.reward[time, 0]), terminal])

    return [step(time) for time in range(len(batch.age))]


def lane_arrays(learner: Learner, lane: Lane) -> Columns:
    """For a checkpoint."""
    steps = [*lane.steps, *([lane.latest] if lane.latest else [])]
    flags = np.array([lane.latest is not None, lane.phase, lane.demonstrated, lane.total], np.float64)
    groups = {"internals": lane.internals, "states": lane.shown.states, "masks": lane.shown.masks}
    return prefixed(steps=to_arrays(stacked(learner, [steps], len(steps))), **groups) | {"flags": flags}


def lane_from(arrays: Arrays) -> Lane:
    steps, (running, phase, demonstrated, total) = _unstacked(from_arrays(under("steps/", arrays))), arrays["flags"]
    latest, shown = steps.pop() if running else None, Observations(under("states/", arrays), under("masks/", arrays))
    return Lane(under("internals/", arrays), latest, Phase(int(phase)), shown, float(total), bool(demonstrated), steps)
