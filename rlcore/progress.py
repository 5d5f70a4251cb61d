"""Progress as plain data, and how the metrics of many updates become one report."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

REPORTS = 200
"""About how many reports a run makes."""
EPISODE_SUMS = "episodes/count", "episodes/return", "episodes/length"
"""Metrics that sum over the episodes which ended in a rollout."""
ENVIRONMENT_ERRORS = "episodes/errors"
"""The metric that counts the copies which were built anew in a rollout, under `environment.on_error: restart`."""
GRADIENT_STEPS = "gradient_steps"
"""The metric that counts an update's gradient steps. The learner's others mean nothing where it is 0."""


@dataclass(frozen=True)
class Progress:
    """How far training has come. The metrics average over the time since the last report."""

    steps: int
    budget: int
    episodes: int
    updates: int
    metrics: dict[str, float]


class Window:
    """Gathers rows of metrics, one for each rollout, until they are reported."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._schedules: dict[str, float] = {}
        self._steps, self._seconds = 0, 0.0

    def add(
        self, table: Mapping[str, np.ndarray], schedules: Mapping[str, np.ndarray], steps: int, seconds: float
    ) -> None:
        weights = np.asarray(table.get(GRADIENT_STEPS), np.float64)
        for name, column in table.items():
            if name == ENVIRONMENT_ERRORS:  # The trainer reports their total.
                continue
            is_sum = name == GRADIENT_STEPS or name in EPISODE_SUMS
            self._sums[name] += float(column.sum(dtype=np.float64) if is_sum else column @ weights)
        self._schedules = {f"schedule/{name}": float(column[-1]) for name, column in schedules.items()}
        self._steps += steps
        self._seconds += seconds

    def add_episode(self, total: float, length: int) -> None:
        for name, value in zip(EPISODE_SUMS, (1, total, length), strict=True):
            self._sums[name] += value

    def metrics(self) -> dict[str, float]:
        """Means over gradient steps and over ended episodes, where there were any, and the schedules' last values."""
        sums = dict(self._sums)
        taken, ended, total, length = (sums.pop(n, 0.0) for n in (GRADIENT_STEPS, *EPISODE_SUMS))
        means = {name: value / taken for name, value in sums.items()} if taken else {}
        if ended:
            means |= {"train/return": total / ended, "train/episode_length": length / ended}
        return means | self._schedules | {"train/steps_per_second": self._steps / max(self._seconds, 1e-9)}
