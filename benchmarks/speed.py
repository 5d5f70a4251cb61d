"""Times rlcore beside other libraries, with the same settings and the same number of gradient steps.

    python -m benchmarks.speed [JOB ...] [--repeats 3] [--device cpu] [--results FILE] [--chart FILE]

Every run is a new process. Its time runs from building the agent to the last update: compiling is included and
imports are not. The runs are interleaved, and repeat i has seed i. A peer gets one core or all, whichever was faster
in a short trial. Use a quiet machine. Runs that `--results` holds already are not repeated. The exit code is 1 if a
target is missed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.jobs import JOBS
from benchmarks.peers import FOLDER, best_cores, run_peer
from benchmarks.pinned import run_pinned
from benchmarks.standings import Results, chart, rows_of, table


def measure(name: str, seed: int, results: Results, options: argparse.Namespace) -> None:
    """One run of each contender. `again` follows `compiled` and finds its compile cache; all others start without."""
    job, runs = JOBS[name], results["runs"].setdefault(name, {})
    with tempfile.TemporaryDirectory() as cache:
        for who in (*job.peers, *job.targets):
            if len(own := runs.setdefault(who, [])) > seed:
                continue
            if who in job.peers:
                cores = own[0]["cores"] if own else best_cores(who, job, options.peers, options.device)
                own.append(run_peer(who, job, seed, cores, options.peers, options.device))
            else:
                command = [sys.executable, "-m", "benchmarks.timed", name, who.replace("again", "compiled"), seed]
                own.append(run_pinned([*command, options.device], {"RLCORE_COMPILE_CACHE": cache}, os.cpu_count() or 1))
            print(name, who, own[-1], file=sys.stderr, flush=True)


def products_per_second() -> float:
    """The most multiplications that one core does in a large product of matrices."""
    matrix, seconds = np.ones((1024, 1024), np.float32), []
    with threadpool_limits(1):
        for _ in range(20):
            started = time.perf_counter()
            matrix @ matrix
            seconds.append(time.perf_counter() - started)
    return 1024**3 / min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--peers", type=Path, default=FOLDER, help="the folder of the peers' virtual environments")
    parser.add_argument("--results", type=Path, help="a JSON file, which is written as the runs end")
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    results: Results = {"products_per_second": products_per_second(), "runs": {}}
    if options.results and options.results.exists():
        results = json.loads(options.results.read_text())
    for name in options.jobs or JOBS:
        for seed in range(options.repeats):
            measure(name, seed, results, options)
            if options.results:
                options.results.write_text(json.dumps(results, indent=1))
    rows = rows_of(results)
    print(table(rows))
    print(f"\nThe floor is at {2 * results['products_per_second'] / 1e9:.0f} GFLOP/s, one CPU core's peak.")
    if options.chart:
        chart(rows, options.chart)
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
