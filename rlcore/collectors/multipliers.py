"""Lagrange multipliers that steer learning towards the best policy that keeps the limits of `metrics`.

The agent learns from reward - multiplier * cost, where a step's cost is what it adds to the metric (Tessler et al.,
2019). A PI controller (Stooke et al., 2020) raises the multiplier while training episodes break the limit, and lowers
it while they keep it. It works on the logarithm, so the units of the reward and of the metric do not matter.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore.config import Settings
from rlcore.config.schedules import extremes
from rlcore.memory.batch import Batch

_INTEGRAL_GAIN, _PROPORTIONAL_GAIN = 10.0, 0.5
"""At the largest error, the integral multiplies by e in each tenth of the budget."""
_RANGE = 5.0
"""The integral's bound, which keeps a limit that cannot be met from drowning the reward."""
_START = -1.0
"""The integral begins low. A policy that has given up an action early may never try it again."""
MARGIN = 0.5
"""The aim is this many standard deviations of an episode inside the limit, so that the gate finds it clearly kept."""
_MOST_SKEWNESS = 6
_WINDOW = 0.05
"""The share of the budget over which episodes are averaged."""
_MIN_EPISODES = 4
_EXPLORING = 0.1
"""Episodes that begin while epsilon is this far above its lowest value say little about the policy."""


def widening(skewness: Any) -> Any:
    """The factor on the margin. A few episodes tend to understate a cost that is rare and large."""
    return 1 + np.abs(skewness) / 3


class Multipliers:
    """One for each bound of each metric in `settings.costs`. All its state is in `arrays`."""

    def __init__(self, settings: Settings) -> None:
        self._names, self._budget = settings.costs, settings.training.steps
        metrics = [settings.metrics[name] for name in self._names]
        self._bounds = np.array([[x.at_most for x in metrics], [x.at_least for x in metrics]], float)
        count, self._lowest_epsilon = len(metrics), min(extremes(getattr(settings.agent, "exploration", 0)))
        of_each_metric = "mean", "variance", "third_moment", "latest", "episodes", "cost_squares"
        self.arrays = {
            **{name: np.zeros(count) for name in of_each_metric},
            "integral": np.full((2, count), _START),
            "reward_sums": np.zeros(3),
            "ended": np.zeros(()),
            "counts_after": np.zeros(()),
        }

    def update(self, batch: Batch, ended: Sequence[Mapping[str, float]], epsilon: float) -> np.ndarray:
        """Take in a rollout and the metrics of the episodes that ended in it. Returns each cost's multiplier."""
        own, steps = self.arrays, batch.reward.size
        reward = batch.reward.astype(float)
        own["reward_sums"] += steps, reward.sum(), np.square(reward).sum()
        own["cost_squares"] += np.square(batch.extras["costs"], dtype=float).sum((0, 1))
        is_exploring = epsilon > self._lowest_epsilon + _EXPLORING
        for episode in ended:
            own["ended"] += 1
            if own["ended"] > own["counts_after"] and not is_exploring:
                self._add_episode(np.array([episode.get(name, math.nan) for name in self._names]))
        if is_exploring:  # Each copy is in an episode that does not count.
            own["counts_after"] = own["ended"] + batch.reward.shape[1]
        side, deviation = np.array([[1], [-1]]), np.sqrt(own["variance"])
        skewness = np.clip(own["third_moment"] / np.maximum(deviation**3, 1e-30), -_MOST_SKEWNESS, _MOST_SKEWNESS)
        excess = side * (own["mean"] - self._bounds) + MARGIN * deviation * widening(skewness)
        error = np.nan_to_num(np.clip(excess / np.maximum(deviation, 1e-30), -1, 1)) * (own["episodes"] > 0)
        own["integral"] = np.clip(own["integral"] + _INTEGRAL_GAIN * steps / self._budget * error, -_RANGE, _RANGE)
        each = np.exp(own["integral"] + _PROPORTIONAL_GAIN * error) * side * ~np.isnan(self._bounds)
        return (each.sum(0) * self._unit()).astype(np.float32)

    def _add_episode(self, values: np.ndarray) -> None:
        own, is_known = self.arrays, np.isfinite(values)
        own["episodes"] += is_known
        in_window = max(_WINDOW * self._budget * own["ended"] / own["reward_sums"][0], _MIN_EPISODES)
        weight = is_known / np.clip(own["episodes"], 1, in_window)
        values = np.where(is_known, values, own["latest"])
        own["mean"] += weight * (values - own["mean"])
        own["third_moment"] += weight * ((values - own["mean"]) ** 3 - own["third_moment"])
        # From successive differences, so that the trend of learning does not count as spread.
        own["variance"] += weight * ((own["episodes"] > 1) * (values - own["latest"]) ** 2 / 2 - own["variance"])
        own["latest"] = values

    def _unit(self) -> np.ndarray:
        """The multiplier at which a cost varies as much as the reward does."""
        steps, total, squares = self.arrays["reward_sums"]
        spread = math.sqrt(max(squares / steps - (total / steps) ** 2, 0)) or abs(total / steps) or 1
        cost = np.sqrt(self.arrays["cost_squares"] / steps)
        return np.divide(spread, cost, out=np.zeros_like(cost), where=cost > 0)
