"""What the trainer needs of a driver, and the cache through which drivers share compiled code."""

import json
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol

import numpy as np

from rlcore.learners import Learner
from rlcore.memory.replay import Variables
from rlcore.ops import tf
from rlcore.ops.optimizers import State
from rlcore.policy.interface import Interface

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

    def abandon_episodes(self) -> None:
        """Something else has moved the environments, so the next rollout starts new episodes."""

    def undo(self) -> None:
        """The latest `advance` has failed, and the state is again the one that it was given."""

    def close(self) -> None: ...


MAX_PROGRAMS = 8
_programs: OrderedDict[Hashable, Any] = OrderedDict()


def uses_xla(learner: Learner) -> bool:
    """On a CPU, the gradients of convolutions are many times slower inside XLA's loops than in TensorFlow's own."""
    return not (learner.algorithm.actor.convolves and "CPU" in tf.identity(0.0).device)


def shared_program(learner: Learner, interface: Interface, extra: Any, build: Callable[[], Any]) -> Any:
    """`build()`, or what it gave for an agent that differs in its seed and runtime values only."""
    settings = json.dumps([learner.algorithm.settings.structure(), interface.to_json(), learner.count, learner.padded])
    key: Any = type(learner.algorithm), settings, uses_xla(learner), extra
    _programs[key] = _programs.pop(key, None) or build()
    if len(_programs) > MAX_PROGRAMS:
        _programs.popitem(last=False)
    return _programs[key]
