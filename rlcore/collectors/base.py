"""The interface between the training core and a source of experience."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from rlcore.memory.batch import Batch
from rlcore.ops import Hyperparameters, State

MetricTable = dict[str, np.ndarray]
"""Metrics by name, each with one value for each rollout."""


class Rollout(NamedTuple):
    """What one call of `collect` yields."""

    batch: Batch | None
    """The transitions to learn from, in NumPy. None if there are none yet."""
    steps: int
    """The environment steps that the call took."""
    metrics: MetricTable
    """Sums over the episodes that ended."""
    state: State
    """The new values of the collector's `initial_state`."""


class Collector(Protocol):
    """A subclass must define `collect`. The other methods have defaults."""

    @abstractmethod
    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        """The run's rollout number `index`, under the weights in `state`."""

    def initial_state(self) -> State:
        """Tensors that the collector keeps in the training state, on the training device."""
        return {}

    def state_dict(self) -> dict[str, np.ndarray]:
        """Everything else that an exact resume needs."""
        return {}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The inverse of `state_dict`, on a new collector."""
        return

    def wait(self) -> None:
        """Return when nothing is being collected in the background."""
        return

    def discard_rollout(self) -> None:
        """Called if `collect` or the update after it fails. The training state is then as it was before."""
        return

    def close(self) -> None:
        """Close the environments."""
        return


class NumpyParams(dict[str, np.ndarray]):
    """The training state in NumPy. An array is copied from the device when it is first read."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __missing__(self, name: str) -> np.ndarray:
        return self.setdefault(name, np.asarray(self._state[name]))
