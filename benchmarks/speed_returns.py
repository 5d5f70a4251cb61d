"""Checks that rlcore learns as much as Stable-Baselines3 in the jobs of `benchmarks.speed`.

    python -m benchmarks.speed_returns JOB [JOB ...] [--seeds 10] [--results FILE]

Nothing is timed, so each core runs a seed of its own. Runs that are already in the `--results` file are not repeated.
The exit code is 1 if the 95% confidence interval of a difference in mean return (Welch's) lies wholly below zero.
"""

import argparse
import json
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.jobs import JOBS
from benchmarks.peers import FOLDER, NAMES, peer_python, run_peer
from benchmarks.pinned import run_pinned
from rlcore.backend.processes import usable_cores

Run = tuple[str, str, int]
"""A job's name, the library or rlcore's driver, and the seed."""


def _take_core(free: "multiprocessing.Queue[int]") -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[free.get()]])


def _final_return(run: Run) -> tuple[Run, float]:
    name, who, seed = run
    if who in NAMES:
        return run, run_peer(who, JOBS[name], seed, 1, FOLDER)["return"]
    return run, run_pinned([sys.executable, "-m", "benchmarks.timed", name, who, seed, "cpu"], {}, 1)["return"]


def _compared(name: str) -> tuple[str, str]:
    return JOBS[name].peers[0], next(iter(JOBS[name].targets))


def _key(run: Run) -> str:
    return " ".join(map(str, run))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS, metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--results", type=Path, help="a JSON file that collects the returns as runs finish")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("--seeds must be 2 or more")
    returns = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    runs = [(name, who, seed) for name in options.jobs for who in _compared(name) for seed in range(options.seeds)]
    for name in options.jobs:
        peer_python(JOBS[name].peers[0], FOLDER)  # Installs it once, before several processes need it.
    cores = usable_cores()
    free: multiprocessing.Queue[int] = multiprocessing.Queue()
    for core in range(cores):
        free.put(core)
    with multiprocessing.Pool(cores, _take_core, [free]) as pool:
        for run, value in pool.imap_unordered(_final_return, [run for run in runs if _key(run) not in returns]):
            returns[_key(run)] = value
            print(_key(run), round(value), file=sys.stderr, flush=True)
            if options.results:
                options.results.write_text(json.dumps(returns, indent=1))
    print("| Job | Stable-Baselines3 | rlcore | Difference (95% confidence interval) |\n|---|---|---|---|")
    holds = True
    for name in options.jobs:
        peer, own = ([returns[_key((name, who, seed))] for seed in range(options.seeds)] for who in _compared(name))
        low, high = stats.ttest_ind(own, peer, equal_var=False).confidence_interval()
        means = " | ".join(f"{np.mean(each):.0f} ± {np.std(each, ddof=1):.0f}" for each in (peer, own))
        print(f"| {JOBS[name].title} | {means} | {np.mean(own) - np.mean(peer):+.0f} ({low:+.0f} to {high:+.0f}) |")
        holds &= not high < 0
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
