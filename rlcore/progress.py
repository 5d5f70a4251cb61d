"""Progress as plain data, and how the metrics of many updates become one report."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

REPORTS = 200
"""About how many reports a run makes."""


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
        self.rollouts, self.seconds = 0, 0.0

    def add(self, table: Mapping[str, np.ndarray], rollouts: int, seconds: float) -> None:
        for name, column in table.items():
            self._sums[name] += float(column.sum(dtype=np.float64))
        self.rollouts += rollouts
        self.seconds += seconds

    def metrics(self, rollout_size: int) -> dict[str, float]:
        """Means over updates. The return and the episode length are there only if an episode has ended."""
        sums = self._sums
        means = {name: total / self.rollouts for name, total in sums.items() if not name.startswith("episodes/")}
        if ended := sums["episodes/count"]:
            means["train/return"] = sums["episodes/return"] / ended
            means["train/episode_length"] = sums["episodes/length"] / ended
        return means | {"train/steps_per_second": self.rollouts * rollout_size / max(self.seconds, 1e-9)}
