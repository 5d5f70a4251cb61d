"""Compares learning within a limit with fixed penalties on the same metric, on two environments.

    python -m benchmarks.limits [heating swing] [--seeds 0 1 2 3 4] [--jobs 2]

Every run has the default agent, chooses its policy on validation episodes with regard to the limit, and is scored
without a penalty on 100 test episodes. The exit code is 1 if steering keeps the limit in less than four fifths of the
seeds, or if a penalty that does so earns clearly more.
"""

import argparse
import math
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.returns import EPISODES, worker_pool

EXAMPLES = Path(__file__).parents[1] / "examples"


class Swing(gym.Wrapper):
    """Pendulum, which reports the squared torque as `effort`. With little effort it takes more swings to get up."""

    def __init__(self, gravity: float = 10.0, penalty: float = 0.0) -> None:
        super().__init__(gym.make("Pendulum-v1", g=gravity))
        self.penalty = penalty

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        effort = float(action[0]) ** 2
        return observation, float(reward) - self.penalty * effort, terminated, truncated, {"effort": effort}


class Task(NamedTuple):
    environment: dict[str, Any]
    validation: dict[str, Any]
    test: dict[str, Any]
    metric: str
    at_most: float
    steps: int
    penalties: tuple[float, float, float]


TASKS = {
    "heating": Task(
        {"id": "heating.py:Heating", "path": str(EXAMPLES)},
        {"year": 2024},
        {"year": 2025},
        "cold_hours",
        2,
        50_000,
        (0.25, 1, 4),
    ),
    "swing": Task(
        {"id": "benchmarks.limits:Swing"}, {"gravity": 9.9}, {"gravity": 10.1}, "effort", 45, 15_000, (0.1, 0.4, 1.6)
    ),
}


def run(name: str, penalty: float, seed: int) -> tuple[float, float]:
    """The return and the metric on the test episodes. Without a penalty, the limit steers."""
    from rlcore import Trainer

    task = TASKS[name]
    splits = {split: {"kwargs": getattr(task, split) | {"penalty": 0}} for split in ("validation", "test")}
    settings = {
        "evaluation": {"episodes": EPISODES, **splits},
        "metrics": {task.metric: {"reduce": "sum", "at_most": task.at_most, "steer": not penalty}},
    }
    with Trainer(
        task.environment | {"kwargs": {"penalty": penalty}}, None, task.steps, seed, settings=settings
    ) as trainer:
        score = trainer.fit()
    print(f"{name}, penalty {penalty:g}, seed {seed}: {score.mean:.4g}, {score.metrics}", file=sys.stderr, flush=True)
    return score.mean, score.metrics[task.metric]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    rows, is_short = [(name, penalty) for name in arguments.tasks for penalty in (0, *TASKS[name].penalties)], False
    with worker_pool(arguments.jobs) as pool:
        runs = [[pool.submit(run, *row, seed) for seed in arguments.seeds] for row in rows]
        results = [list(zip(*(each.result() for each in row), strict=True)) for row in runs]
    print("| Environment | Learns from | Seeds that keep the limit | Metric | Return |\n|---|---|---|---|---|")
    for (name, penalty), (returns, metrics) in zip(rows, results, strict=True):
        kept = sum(metric <= TASKS[name].at_most for metric in metrics)
        mean, error = statistics.mean(returns), statistics.stdev(returns) / math.sqrt(len(returns))
        is_reliable = kept >= 0.8 * len(metrics)
        if not penalty:
            steered, is_short = (mean, error), is_short or not is_reliable
        is_short |= is_reliable and mean - steered[0] > 2 * math.hypot(error, steered[1])
        source = f"a penalty of {penalty:g}" if penalty else "the limit"
        cells = name, source, f"{kept} of {len(metrics)}", f"{statistics.mean(metrics):.3g}"
        print(f"| {' | '.join(cells)} | {mean:.4g} ± {error:.2g} |")
    return int(is_short)


if __name__ == "__main__":
    sys.exit(main())
