"""The counters of a run, and the values that its hyperparameters take as they advance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore.config import Settings
from rlcore.config.schedules import Schedule
from rlcore.ops.hyperparameters import Hyperparameters, hyperparameter_names
from rlcore.policy import Array

WARM_START_STEPS = 10_000
"""After a warm start, a replay agent's learning rate rises from 0 over so many steps. Its buffer is nearly empty at
first, and full steps on those few states would make it forget the others."""


@dataclass
class Counters:
    timesteps: int = 0
    episodes: int = 0
    rollouts: int = 0
    """Each has its own random numbers."""
    updates: int = 0
    """Rollouts that were followed by gradient steps."""
    gradient_steps: int = 0
    demonstrated: int = 0
    """Steps from traces in the replay buffer. They count towards `learning_starts`."""
    is_warm: bool = False
    """Whether the run began with learned weights."""


class Schedules:
    """Computes the hyperparameters from the `counters`."""

    def __init__(self, settings: Settings, counters: Counters, interactive: bool) -> None:
        self._settings, self._counters, self._interactive = settings, counters, interactive
        self._names, self.given = hyperparameter_names(settings.agent), settings.agent.runtime_values()
        self.scheduled = {name: value for name, value in self.given.items() if isinstance(value, Schedule)}
        self.overrides: dict[str, float] = {}
        """Values that `Agent.override` has fixed."""
        self.rollout_size = settings.count * settings.rollout_steps
        self.on_demand: Hyperparameters = _OnDemand(self)
        """Always up to date, and computed only when read, for acting on single steps."""

    @property
    def warm_up_rollouts(self) -> int:
        """How many rollouts come before the first update."""
        return max(self._settings.agent.warm_up - self._counters.demonstrated, 0) // self.rollout_size

    @property
    def are_predictable(self) -> bool:
        """Whether the values of the coming rollouts are known now, since each rollout will be followed by an update."""
        by_episodes = any(schedule.unit == "episodes" for schedule in self.scheduled.values())
        return not by_episodes and self._counters.rollouts > self.warm_up_rollouts

    def value(self, name: str, ahead: Array | int = 0) -> Any:
        """A setting's value, now or `ahead` rollouts later. An array for `ahead` gives an array."""
        given = self.overrides.get(name, self.given[name])
        if not isinstance(given, Schedule):
            return given
        if given.unit == "timesteps":
            return given.at(self._counters.timesteps + ahead * self.rollout_size, self._settings.training.steps)
        if given.unit == "updates":
            return given.at(self._counters.updates + ahead, self._total_updates)
        return given.at(np.full(np.shape(ahead), self._counters.episodes), 0)

    @property
    def _total_updates(self) -> int:
        steps = self._settings.training.steps
        if self._interactive:  # Its budget need not be whole rollouts, and traces may be added at any time.
            return max(steps - self._settings.agent.warm_up, 0) // self.rollout_size
        return steps // self.rollout_size - self.warm_up_rollouts

    def hyperparameter(self, name: str, ahead: Array | int = 0) -> Any:
        """`value` as the learner gets it, which also has `timesteps` and `is_warm`."""
        if name == "timesteps":
            return self._counters.timesteps + ahead * self.rollout_size
        if name == "is_warm":
            return self._counters.is_warm
        value = self.value(name, ahead)
        if name == "learning_rate" and self._counters.is_warm and "learning_starts" in self.given:
            return value * np.minimum(self.hyperparameter("timesteps", ahead) / WARM_START_STEPS, 1) ** 2
        return max(value - self._counters.demonstrated, 0) if name == "learning_starts" else value

    def current(self) -> Hyperparameters:
        return Hyperparameters({name: self.on_demand[name] for name in self._names})

    def upcoming(self, rollouts: int) -> np.ndarray:
        """The vector of hyperparameters for each of the next `rollouts`, as they are at the rollout's beginning."""
        table, ahead = np.empty((rollouts, len(self._names)), np.float32), np.arange(rollouts)
        for column, name in enumerate(self._names):
            table[:, column] = self.hyperparameter(name, ahead)
        return table


class _OnDemand(Hyperparameters):
    def __init__(self, schedules: Schedules) -> None:
        self._schedules = schedules

    def __missing__(self, name: str) -> Any:
        return np.float32(self._schedules.hyperparameter(name))
