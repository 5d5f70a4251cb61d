"""Progress reports, and the averaging of metrics between two reports."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

REPORTS = 200
"""The approximate number of progress reports in a run."""
EPISODE_SUMS = "episodes/count", "episodes/return", "episodes/length"
"""Metrics that are sums over the episodes that ended in a rollout."""
ENVIRONMENT_ERRORS = "episodes/errors"
"""The metric that counts the environment errors in a rollout, under `environment.on_error: restart`."""
INFO_SUMS, INFO_COUNTS = "episodes/info/", "episodes/info_count/"
"""Before the name of a number in `info`: its sum over the episodes that ended with it, and how many those were."""
GRADIENT_STEPS = "gradient_steps"
"""The metric that counts an update's gradient steps. The update's other metrics are weighted by it."""


@dataclass(frozen=True)
class Progress:
    """How far training has come. The metrics average over the time since the last report."""

    steps: int
    budget: int
    episodes: int
    updates: int
    metrics: dict[str, float]


class MetricsAccumulator:
    """Accumulates metrics until the next report. Each table that is added has one row for each rollout."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._schedules: dict[str, float] = {}
        self._steps, self._seconds = 0, 0.0

    def add(
        self, table: Mapping[str, np.ndarray], schedules: Mapping[str, np.ndarray], steps: int, seconds: float
    ) -> None:
        weights = np.asarray(table.get(GRADIENT_STEPS), np.float64)
        for name, column in table.items():
            if name == ENVIRONMENT_ERRORS:  # The trainer reports these as a running total.
                continue
            is_sum = name == GRADIENT_STEPS or name.startswith("episodes/")
            self._sums[name] += float(column.sum(dtype=np.float64) if is_sum else column @ weights)
        self._schedules = {f"schedule/{name}": float(column[-1]) for name, column in schedules.items()}
        self._steps += steps
        self._seconds += seconds

    def add_episode(self, total: float, length: int) -> None:
        for name, value in zip(EPISODE_SUMS, (1, total, length), strict=True):
            self._sums[name] += value

    def metrics(self) -> dict[str, float]:
        """The means over gradient steps and over ended episodes, if there were any, and each schedule's last value."""
        sums = dict(self._sums)
        gradient_steps, episodes, total, length = (sums.pop(n, 0.0) for n in (GRADIENT_STEPS, *EPISODE_SUMS))
        names = [name.removeprefix(INFO_SUMS) for name in sums if name.startswith(INFO_SUMS)]
        info = {f"train/info/{name}": sums.pop(INFO_SUMS + name) / sums.pop(INFO_COUNTS + name) for name in names}
        means = info | ({name: value / gradient_steps for name, value in sums.items()} if gradient_steps else {})
        if episodes:
            means |= {"train/return": total / episodes, "train/episode_length": length / episodes}
        return means | self._schedules | {"train/steps_per_second": self._steps / max(self._seconds, 1e-9)}
