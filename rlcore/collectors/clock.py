"""The counters of the user's own loop, and the values that the runtime settings take by them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rlcore.config import Settings
from rlcore.config.schedules import Ramp, Schedule

logger = logging.getLogger("rlcore")


@dataclass
class Counters:
    timesteps: int = 0
    episodes: int = 0
    updates: int = 0
    gradient_steps: int = 0
    rollouts: int = 0
    """Batches that the learner was given. Each has its own random numbers."""
    fresh: int = 0
    """Steps observed since the last of them."""
    demonstrated: int = 0
    """Steps from traces in the replay memory."""
    overrides: dict[str, float] = field(default_factory=dict)


class _Now(dict[str, np.float32]):
    """Computes a schedule's value only if it is read."""

    compute: Callable[[str], float]

    def __missing__(self, name: str) -> np.float32:
        return np.float32(self.compute(name))


class Clock:
    def __init__(self, settings: Settings) -> None:
        self.counters, agent = Counters(), settings.agent
        self.given = agent.runtime_values()
        self.schedules = {name: value for name, value in self.given.items() if isinstance(value, Schedule)}
        steps = settings.training.steps
        updates = max(steps - agent.warm_up, 0) // (settings.count * settings.rollout_steps)
        self._budgets = {"timesteps": steps, "updates": updates, "episodes": 0}
        self._warned = False

    def value(self, name: str) -> float:
        """A setting's present value, or the one that overrides it."""
        value = self.counters.overrides.get(name, self.given[name])
        if isinstance(value, Schedule):
            return float(value.at(getattr(self.counters, value.unit), self._budgets[value.unit]))
        return value

    def _for_learner(self, name: str) -> float:
        if name == "timesteps":
            return self.counters.timesteps
        return self.value(name) - (self.counters.demonstrated if name == "learning_starts" else 0)

    def now(self) -> dict[str, np.float32]:
        """The learner's `hyper`."""
        now = _Now()
        now.compute = self._for_learner
        return now

    def notice_standstill(self) -> None:
        """A loop has no end, so it can outlast the budget over which its learning rate falls."""
        rate = self.schedules.get("learning_rate")
        if isinstance(rate, Ramp) and not self._warned and self.value("learning_rate") == 0:
            self._warned = "learning_rate" not in self.counters.overrides
            if self._warned:
                logger.warning(f"The learning rate has fallen to 0 after {self.counters.timesteps:,} steps.")
