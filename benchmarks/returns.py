"""Trains the presets, and checks the returns of their best policies.

    python -m benchmarks.returns [ppo:Pendulum ...] [--seeds 0 1 2] [--jobs 2] [--set KEY=VALUE]...

A run takes at most the steps that `benchmarks.marks` lists for it. Its best policy is scored on the real Gymnasium
environment, over 100 episodes that were used neither to train nor to choose it. The exit code is 1 if a median over the
seeds is below the return that `benchmarks.marks` expects.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.marks import MARKS, Mark
from flows.experiment import parse_overrides
from rlcore.config import Settings, resolve

EPISODES = 100


def score(mark: Mark, seed: int, overrides: list[dict[str, Any]]) -> float:
    from rlcore import Trainer

    sources = [{"environment": mark.environment, "agent": mark.agent}, *overrides]
    preset = resolve(Settings, *sources)
    steps = mark.steps - mark.steps % (preset.count * preset.rollout_steps)
    run = {"training": {"steps": steps, "seed": seed}, "evaluation": {"episodes": EPISODES}}
    with Trainer.from_settings(resolve(Settings, *sources, run)) as trainer:
        curve = []
        while trainer.next_round:
            trainer.run(trainer.next_round)
            curve.append(f"{trainer.evaluate().mean:.0f}")
        result = trainer.score().mean
    progress = f"{mark.name} seed {seed}: {result:.1f} after {trainer.train_seconds:.0f} s; rounds {' '.join(curve)}"
    print(progress, file=sys.stderr, flush=True)
    return result


def take_cores(shares: Any) -> None:
    """Keep this worker on cores of its own, so that the TensorFlow threads of different workers do not compete."""
    os.sched_setaffinity(0, shares.get())


def worker_pool(jobs: int) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    if not hasattr(os, "sched_setaffinity"):
        return ProcessPoolExecutor(jobs, context)
    cores, shares = sorted(os.sched_getaffinity(0)), context.Queue()
    for job in range(jobs):
        shares.put(cores[job % len(cores) :: jobs])
    return ProcessPoolExecutor(jobs, context, take_cores, (shares,))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", help="prefixes of AGENT:ENVIRONMENT; all rows by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="try other settings")
    arguments = parser.parse_args()
    marks = [mark for mark in MARKS if mark.name.startswith(tuple(arguments.rows) or "")]
    if not marks:
        parser.error(f"no such row; the rows are {', '.join(mark.name for mark in MARKS)}")
    overrides = parse_overrides(arguments.set)
    with worker_pool(arguments.jobs) as pool:
        runs = [[pool.submit(score, mark, seed, overrides) for seed in arguments.seeds] for mark in marks]
        results = [[run.result() for run in row] for row in runs]
    print(f"| Agent | Environment | Steps | Seeds {', '.join(map(str, arguments.seeds))} | Median | Published |")
    print("|---|---|---|---|---|---|")
    short = False
    for mark, scores in zip(marks, results, strict=True):
        median = statistics.median(scores)
        short |= median < mark.passing
        print(
            f"| {mark.agent} | {mark.environment} | {mark.steps:,} | {', '.join(f'{s:.1f}' for s in scores)} "
            f"| {median:.1f}{'' if median >= mark.passing else f' (below {mark.passing:g})'} "
            f"| {'' if mark.published is None else f'{mark.published:g}'} |"
        )
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
