"""Times the whole process of `rlcore train CartPole-v1`, and that of a Stable-Baselines3 script that logs nothing.

    python -m benchmarks.pipeline [--repeats 3] [--peers FOLDER]

Both use the settings of the job `ppo-cartpole`, and both times include imports. rlcore also evaluates, saves
checkpoints, records a video and registers a model. Each repeat has a new home folder. Use an idle machine. The exit
code is 1 if a speed-up is below its threshold in `TARGETS`.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.command import timed
from benchmarks.jobs import JOBS
from benchmarks.peers import FOLDER, best_cores, run_peer
from benchmarks.standings import spread

JOB = JOBS["ppo-cartpole"]
PEER = "Stable-Baselines3"
NEW, USED, UP = "rlcore, first run in a new home folder", "rlcore, second run", "rlcore, with `rlcore up` running"
TARGETS = {NEW: 2.2, USED: 4.0, UP: 4.0}


def runs(seed: int, peers: Path, cores: int) -> Iterator[tuple[str, float, float]]:
    """Runs each variant once, and yields its label, its seconds and its return."""
    started = time.perf_counter()
    score = run_peer("sb3", JOB, seed, cores, peers)["return"]
    yield PEER, time.perf_counter() - started, score

    def train(home: Path) -> tuple[float, float]:
        seconds, result = timed(home, "train", JOB.environment, "--seed", str(seed))
        return seconds, result["return_mean"]

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        yield NEW, *train(home)
        yield USED, *train(home)
        timed(home, "up", "--prefect-port", "0", "--mlflow-port", "0")
        try:
            yield UP, *train(home)
        finally:
            timed(home, "down")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=FOLDER, help="the folder for other libraries' installations")
    options = parser.parse_args()
    cores = best_cores("sb3", JOB, options.peers)
    seconds, returns = defaultdict(list), defaultdict(list)
    for seed in range(options.repeats):
        for who, took, score in runs(seed, options.peers, cores):
            seconds[who].append(took)
            returns[who].append(f"{score:.0f}")
    ratios = {who: statistics.median(seconds[PEER]) / statistics.median(seconds[who]) for who in TARGETS}
    print("| Process | Seconds, median (range) | Speed-up | Returns |\n|---|---|---|---|")
    for who, own in seconds.items():
        ratio = f"{ratios[who]:.2f}x" if who in TARGETS else ""
        print(f"| {who} | {spread(own)} | {ratio} | {', '.join(returns[who])} |")
    return int(any(ratios[who] < target for who, target in TARGETS.items()))


if __name__ == "__main__":
    sys.exit(main())
