"""Trains the default agent with no preset, on environments whose best returns are known, and checks its scores.

    python -m benchmarks.untuned [Pendulum Taxi ...] [--seeds 0 1 2] [--jobs 2] [--results FILE] [--peer PYTHON]

The delivered policy is scored over 100 new episodes. The exit code is 1 if a median over the seeds is below its mark.
With `--results`, each finished run is added to that file, and a run that is in it is not repeated. `--peer` names a
Python with Stable-Baselines3, whose default SAC or DQN then runs on the cheap rows too. MiniGrid needs `minigrid`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.returns import EPISODES, worker_pool


class Row(NamedTuple):
    environment: str
    steps: int
    mark: float
    is_cheap: bool = False


ROWS = (
    Row("Pendulum-v1", 5000, -200, is_cheap=True),
    Row("MountainCarContinuous-v0", 30_000, 90),
    Row("LunarLanderContinuous-v3", 50_000, 220),
    Row("BipedalWalker-v3", 100_000, 280),
    Row("Hopper-v5", 100_000, 2200),
    Row("HalfCheetah-v5", 100_000, 7000),
    Row("Walker2d-v5", 100_000, 2500),
    Row("CliffWalking-v1", 20_000, -15, is_cheap=True),
    Row("FrozenLake8x8-v1", 50_000, 0.8, is_cheap=True),
    Row("Taxi-v4", 50_000, 7.5, is_cheap=True),
    Row("LunarLander-v3", 100_000, 200),
    Row("MountainCar-v0", 100_000, -130),
    Row("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 0.85),
)
_PEER = """
import json, sys, time, gymnasium, stable_baselines3 as sb3
from stable_baselines3.common.evaluation import evaluate_policy
name, (steps, seed, episodes) = sys.argv[1], map(int, sys.argv[2:])
kind = sb3.DQN if isinstance(gymnasium.make(name).action_space, gymnasium.spaces.Discrete) else sb3.SAC
started = time.perf_counter()
model = kind("MlpPolicy", name, seed=seed, device="cpu").learn(steps)
seconds, env = time.perf_counter() - started, gymnasium.wrappers.TimeLimit(gymnasium.make(name), 1000)
print(json.dumps({"return": float(evaluate_policy(model, env, episodes, warn=False)[0]), "seconds": seconds}))
"""


def run(row: Row, seed: int, peer: str | None) -> dict[str, Any]:
    found = {"environment": row.environment, "seed": seed, "is_peer": bool(peer)}
    if peer:
        command = [peer, "-c", _PEER, *map(str, (row.environment, row.steps, seed, EPISODES))]
        return found | json.loads(subprocess.check_output(command))
    from rlcore import Trainer

    settings = {"preset": False, "evaluation": {"episodes": EPISODES}}
    with Trainer(row.environment, None, row.steps, seed, settings=settings) as trainer:
        return found | {"return": trainer.fit().mean, "seconds": trainer.train_seconds}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", help="parts of environments' names; all rows by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--results", type=Path, help="a file that keeps the finished runs")
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    rows = [row for row in ROWS if any(part in row.environment for part in arguments.rows or [""])]
    file, seeds = arguments.results, arguments.seeds
    results = [json.loads(line) for line in file.read_text().splitlines()] if file and file.exists() else []

    def runs(row: Row, is_peer: bool) -> dict[int, dict[str, Any]]:
        own = (each for each in results if (each["environment"], each["is_peer"]) == (row.environment, is_peer))
        return {each["seed"]: each for each in own if each["seed"] in seeds}

    with worker_pool(arguments.jobs) as pool:
        wanted = [(row, None) for row in rows] + [(x, arguments.peer) for x in rows if x.is_cheap and arguments.peer]
        todo = [(row, seed, peer) for row, peer in wanted for seed in seeds if seed not in runs(row, bool(peer))]
        for future in as_completed([pool.submit(run, *each) for each in todo]):
            results.append(future.result())
            print(line := json.dumps(results[-1]), file=sys.stderr, flush=True)
            if file:
                with file.open("a") as stream:
                    print(line, file=stream)

    print(f"| Environment | Steps | Seeds {', '.join(map(str, seeds))} | Median | Seconds | SB3: median | Seconds |")
    print("|---|---|---|---|---|---|---|")
    is_short = False
    for row in rows:
        own, theirs = runs(row, False), runs(row, True)
        ours, *others = (
            statistics.median(run[key] for run in each.values())
            for each in filter(None, (own, theirs))
            for key in ("return", "seconds")
        )
        is_short |= ours < row.mark
        scores = ", ".join(f"{own[seed]['return']:.4g}" for seed in seeds)
        cells = [
            row.environment,
            f"{row.steps:,}",
            scores,
            f"{ours:.4g}" + f" (below {row.mark:g})" * (ours < row.mark),
        ]
        print(f"| {' | '.join([*cells, *(f'{each:.4g}' for each in others), '', ''][:7])} |")
    return int(is_short)


if __name__ == "__main__":
    sys.exit(main())
