"""Times `rlcore train CartPole-v1` with and without `--seeds 5`, each as a whole process in a new home folder.

    python -m benchmarks.seeds [--repeats 3]

The two take turns. Use an idle machine. The exit code is 1 if five seeds take more than 2.5 times as long as one.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.command import timed

TARGET = 2.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    seconds: dict[tuple[str, ...], list[float]] = {(): [], ("--seeds", "5"): []}
    for _ in range(parser.parse_args().repeats):
        for options, found in seconds.items():
            with tempfile.TemporaryDirectory() as home:
                took, result = timed(Path(home), "train", "CartPole-v1", *options)
            found.append(took)
            print(f"{took:.1f} s, scores {[run['return_mean'] for run in result.get('runs', [result])]}")
    one, five = map(statistics.median, seconds.values())
    print(f"One seed takes {one:.1f} s and five take {five:.1f} s: {five / one:.2f} times as long (limit {TARGET}).")
    return int(five > TARGET * one)


if __name__ == "__main__":
    sys.exit(main())
