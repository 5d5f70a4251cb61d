"""Keeps what happened at each step of evaluation episodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlcore.envs.vector import VectorEnv
from rlcore.policy import Arrays, Interface
from rlcore.policy.columns import as_table

MOST_COLUMNS, _MOST_METRICS = 512, 12
_MOST_EPISODES, _MOST_NUMBERS = 1000, 10_000_000
"""Beyond these, further episodes are not kept, except for the worst one."""


@dataclass(frozen=True)
class Trajectory:
    """One episode in the environment's units. Each array has a number for each step."""

    observations: dict[str, np.ndarray]
    actions: dict[str, np.ndarray]
    rewards: np.ndarray
    metrics: dict[str, np.ndarray]
    """The numbers in each step's `info`. They are NaN where it lacks them."""


def observed_columns(interface: Interface) -> list[str]:
    """The names of the first elements of the states that are not images."""
    names = interface.state_columns
    return [each for name, spec in interface.states.items() if not spec.is_image for each in names[name]][:MOST_COLUMNS]


def observed_table(interface: Interface, states: Arrays) -> np.ndarray:
    """A batch of states in the environment's units, with a column for each of `observed_columns`."""
    values = interface.environment_states(states)
    kept = [values[name] for name, spec in interface.states.items() if not spec.is_image]
    return as_table(kept, MOST_COLUMNS) if kept else np.empty((len(next(iter(states.values()))), 0))


class TrajectoryRecorder:
    """Collects the steps of a batch of episodes that are played side by side, and then those of the next batch."""

    def __init__(self, interface: Interface, numbers: Collection[int], declared: Collection[str]) -> None:
        """It keeps the episodes with these `numbers`. The `declared` metrics go before the other ones in `info`."""
        self._interface, self._numbers, self._declared, self._size = interface, numbers, declared, 0
        self._observed = observed_columns(interface)
        self._actions = [each for names in interface.action_columns.values() for each in names][:MOST_COLUMNS]
        self._kept: dict[int, Trajectory] = {}
        self._worst: dict[int, Trajectory] = {}
        self.start({})

    @property
    def trajectories(self) -> dict[int, Trajectory]:
        """By the episode's number."""
        return self._kept | self._worst

    def start(self, numbers: Mapping[int, int]) -> None:
        """`numbers` maps each env slot of the batch to its episode's number."""
        self._wanted = {slot: number for slot, number in numbers.items() if number in self._numbers}
        self._slots: list[Sequence[int]] = []
        self._tables: list[np.ndarray] = []
        self._metrics: list[str] = []

    def add(self, envs: VectorEnv, slots: Sequence[int], states: Arrays, actions: Arrays, reward: np.ndarray) -> None:
        """Call it after each step, with the states from before the step."""
        if not self._wanted:
            return
        if not self._tables:
            names = dict.fromkeys([*self._declared, *(name for x in envs.episode_metrics(slots) for name in x)])
            self._metrics = list(names)[:_MOST_METRICS]
        taken = as_table([actions[name] for name in self._interface.actions], MOST_COLUMNS)
        parts = [observed_table(self._interface, states), taken, reward[:, None]]
        parts += [envs.step_metrics(slots, self._metrics)] if self._metrics else []
        self._slots.append(slots)
        self._tables.append(np.concatenate(parts, 1))

    def finish(self, completed: Collection[int]) -> None:
        """Keep the episodes in these slots. The others have ended in an error."""
        if not self._wanted:
            return
        slots, table = np.concatenate(self._slots), np.concatenate(self._tables)
        for slot, number in self._wanted.items():
            if slot in completed:
                columns = iter(own := table[slots == slot].T)
                observations, actions = ({n: next(columns) for n in x} for x in (self._observed, self._actions))
                trajectory = Trajectory(observations, actions, next(columns), {n: next(columns) for n in self._metrics})
                if all(trajectory.rewards.sum() < each.rewards.sum() for each in self._worst.values()):
                    self._worst = {number: trajectory}
                if self._size < _MOST_NUMBERS and len(self._kept) < _MOST_EPISODES:
                    self._kept[number], self._size = trajectory, self._size + own.size
