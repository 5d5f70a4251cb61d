"""What a run will really do: the settings with every open choice made, and its schedules."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlcore.config import Settings
from rlcore.config.schedules import Schedule
from rlcore.progress import REPORTS


@dataclass(frozen=True)
class Plan:
    """The budget in rollouts, and the values that the runtime settings take along it."""

    settings: Settings
    demonstrated: int = 0
    """Recorded steps in the replay memory. They count towards `learning_starts`."""

    @property
    def rollout_size(self) -> int:
        return self.settings.count * self.settings.rollout_steps

    @property
    def rollouts(self) -> int:
        return self.settings.training.steps // self.rollout_size

    @property
    def warm_up(self) -> int:
        """Rollouts that no update follows."""
        return self.learning_starts // self.rollout_size

    @property
    def learning_starts(self) -> int:
        return max(self.settings.agent.warm_up - self.demonstrated, 0)

    @property
    def report_every(self) -> int:
        return max(1, round(self.rollouts / REPORTS))

    @cached_property
    def _runtime(self) -> dict[str, float | Schedule]:
        return self.settings.agent.runtime_values()

    @cached_property
    def schedules(self) -> dict[str, Schedule]:
        return {k: v for k, v in self._runtime.items() if isinstance(v, Schedule)}

    @cached_property
    def looks_ahead(self) -> bool:
        """Whether the values are known before the episodes have been played."""
        return not self.settings.agent.waits_for_episodes and all(
            schedule.unit != "episodes" for schedule in self.schedules.values()
        )

    def values(self, done: int, rollouts: int, episodes: int, updates: int) -> dict[str, np.ndarray]:
        """A row for each of the next `rollouts`. A rollout and its update use the values at its beginning."""
        index = np.arange(done, done + rollouts)
        clocks = {
            "timesteps": (index * self.rollout_size, self.settings.training.steps),
            "updates": (
                np.maximum(index - self.warm_up, 0) if self.looks_ahead else np.full(rollouts, updates),
                self.rollouts - self.warm_up,
            ),
            "episodes": (np.full(rollouts, episodes), 0),
        }
        values = {"timesteps": index * self.rollout_size} | {
            name: value.at(*clocks[value.unit]) if isinstance(value, Schedule) else np.full(rollouts, float(value))
            for name, value in self._runtime.items()
        }
        if "learning_starts" in values:
            values["learning_starts"][:] = self.learning_starts
        return values
