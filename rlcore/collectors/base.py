"""What the trainer needs of a driver."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from rlcore.envs.vector import VectorEnv
from rlcore.memory.replay import Variables
from rlcore.ops.optimizers import State

Table = Mapping[str, np.ndarray]
"""Columns by name, with one row for each rollout."""


class Downloaded(dict[str, np.ndarray]):
    """The state in NumPy. Only what acting reads leaves the device."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __missing__(self, name: str) -> np.ndarray:
        return self.setdefault(name, np.asarray(self._state[name]))


class Driver(Protocol):
    name: str
    most_rollouts: int
    """The most rows that `advance` takes."""

    def initial_state(self) -> State:
        """The driver's part of the flat state."""

    def advance(self, state: State, memory: Variables, hyper: Table, done: int) -> tuple[State, Table]:
        """Collect and learn from a rollout for each row of `hyper`, after `done` earlier ones. Returns metrics."""

    def position(self) -> dict[str, np.ndarray]:
        """Where the environments stand, as far as that is not in the state."""

    def restore(self, position: Mapping[str, np.ndarray]) -> None: ...

    def lend_envs(self) -> VectorEnv | None:
        """The training copies, for an evaluation that can have no others. The next rollout starts new episodes."""

    def undo(self) -> None:
        """The latest `advance` has failed, and the state is again the one that it was given."""

    def close(self) -> None: ...
