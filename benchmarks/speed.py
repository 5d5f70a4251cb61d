"""Times rlcore and other libraries, with the same settings and the same number of gradient steps.

    python -m benchmarks.speed [JOB ...] [--repeats 3] [--device cpu] [--results FILE] [--chart FILE]

Every run is a new process. Its time covers building the agent, compiling and training, but not imports. The libraries
take turns, and repeat i uses seed i. Each other library gets one core or all, whichever was faster in a short trial.
Use an idle machine. Runs that are already in the `--results` file are not repeated. The exit code is 1 if a speed-up is
below its threshold in `benchmarks.jobs`.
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
    """Runs the job once in each library, and once in each way of running rlcore.

    `again` runs after `compiled` and reuses its compile cache. All other runs have to compile.
    """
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
    """One core's peak number of scalar multiplications per second, measured on a large matrix product."""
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
    parser.add_argument("--peers", type=Path, default=FOLDER, help="the folder for other libraries' installations")
    parser.add_argument("--results", type=Path, help="a JSON file that collects the results as runs finish")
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
    print(f"\nThe lower bounds assume one CPU core's peak, {2 * results['products_per_second'] / 1e9:.0f} GFLOP/s.")
    for row in rows:
        for peer in row.missed:
            print(f"{row.job.title}: {row.label} is less than {row.job.targets[row.who][peer]:g}x as fast as {peer}.")
    if options.chart:
        chart(rows, options.chart)
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
