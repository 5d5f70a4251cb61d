"""The running episodes of the user's own loop, one slot for each `parallel` index, and batches from their steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rlcore.collectors.behavior_policy import BehaviorPolicy
from rlcore.envs.vector import Columns, Observations
from rlcore.memory.batch import Batch, from_arrays, to_arrays
from rlcore.policy.arrays import Arrays, prefixed, under


class Step(NamedTuple):
    """A transition whose arrays have one row. Until the next state is known, `next_frames` repeats `frames`."""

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
    """1 if the episode terminated, and 2 if it was truncated."""


class Awaiting(IntEnum):
    """What a slot's latest step still needs to be a complete transition."""

    NOTHING = 0
    REWARD = 1
    NEXT_STATE = 2


@dataclass
class EnvSlot:
    internals: Arrays
    """The recurrent state after the latest step."""
    latest: Step | None = None
    """None between episodes."""
    awaiting: Awaiting = Awaiting.NOTHING
    observation: Observations = field(default_factory=lambda: Observations({}, {}))
    """The latest step's observation before preprocessing, for a recorder."""
    total: float = 0.0
    demonstrated: bool = False
    """The running episode comes from `experience`."""
    steps: list[Step] = field(default_factory=list)
    """Complete transitions that have not been collected yet."""

    @property
    def age(self) -> int:
        """How many actions the running episode has had."""
        return self.latest.age + 1 if self.latest else 0


def to_batch(behavior: BehaviorPolicy, columns: Sequence[Sequence[Step]], time: int) -> Batch:
    """Steps as `[time, columns]`. Shorter columns are padded."""
    interface, lead = behavior.interface, (time, len(columns))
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

    specs = behavior.preprocessing.stored | behavior.preprocessing.past
    frames, actions = ({n: np.zeros(s.shape, s.dtype) for n, s in part.items()} for part in (specs, interface.actions))
    masks, terminal = interface.with_default_masks({}), scalar("terminal", "int64")
    return Batch(
        states=group("frames", frames),
        masks=group("masks", masks),
        internals=group("internals", {name: np.zeros(shape, np.float32) for name, shape in behavior.internals.items()}),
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


def _to_steps(batch: Batch) -> list[Step]:
    """The inverse of `to_batch`, for one column."""

    def step(time: int) -> Step:
        groups = batch.states, batch.masks, batch.internals, batch.actions, batch.next_states, batch.next_masks
        *before, frames, masks = ({name: value[time] for name, value in group.items()} for group in groups)
        terminal = int(batch.terminated[time, 0]) or 2 * int(batch.truncated[time, 0])
        return Step._make([*before, int(batch.age[time, 0]), frames, masks, float(batch.reward[time, 0]), terminal])

    return [step(time) for time in range(len(batch.age))]


def slot_to_arrays(behavior: BehaviorPolicy, slot: EnvSlot) -> Columns:
    """For a checkpoint."""
    steps = [*slot.steps, *([slot.latest] if slot.latest else [])]
    flags = np.array([slot.latest is not None, slot.awaiting, slot.demonstrated, slot.total], np.float64)
    groups = {"internals": slot.internals, "states": slot.observation.states, "masks": slot.observation.masks}
    return prefixed(steps=to_arrays(to_batch(behavior, [steps], len(steps))), **groups) | {"flags": flags}


def slot_from_arrays(arrays: Arrays) -> EnvSlot:
    steps, (running, awaiting, demonstrated, total) = _to_steps(from_arrays(under("steps/", arrays))), arrays["flags"]
    internals, states, masks = (under(f"{group}/", arrays) for group in ("internals", "states", "masks"))
    latest, observation = steps.pop() if running else None, Observations(states, masks)
    return EnvSlot(internals, latest, Awaiting(int(awaiting)), observation, float(total), bool(demonstrated), steps)
