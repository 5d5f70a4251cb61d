"""Splits rlcore's time on a job of `benchmarks.speed` into phases.

    python -m benchmarks.breakdown JOB[:host] ... [--device cpu]

`:host` selects the host driver. Each job runs once, in a new process and without a compile cache. "Compiling" is the
time of the first call of the compiled function minus its tracing, so it includes the update on one rollout. What
compiles in the background, during the first rollout or while workers start, counts towards those.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from benchmarks.clock import Spans, clocking, total
from benchmarks.jobs import JOBS, Job

PARTS = "Building", "Tracing", "Compiling", "Compiled code", "Environments", "Acting and other Python"


def parts_of(job: Job, driver: str, device: str) -> list[float]:
    from benchmarks.timed import trainer_for
    from rlcore.backend.functions import Function
    from rlcore.collectors.episodes import Episodes

    tracing, calls, stepping = Spans(), Spans(), Spans()
    started = time.perf_counter()
    with ExitStack() as stack:
        for clocked in ((Function, "_find", tracing), (Function, "__call__", calls), (Episodes, "step", stepping)):
            stack.enter_context(clocking(*clocked))
        trainer = stack.enter_context(trainer_for(job, driver, 0, device))
        building = time.perf_counter() - started - total(tracing[:1])
        trainer.run(on_progress=lambda progress: None)
    compiling = calls[0][1] - max(calls[0][0], tracing[0][1])
    parts = [building, total(tracing[:1]), compiling, total(calls[1:]), total(stepping)]
    return [*parts, trainer.train_seconds - sum(parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    ways = {f"{name}:host" if way == "host" else name: job for name, job in JOBS.items() for way in job.targets}
    parser.add_argument("jobs", nargs="+", choices=ways, metavar="JOB", help=f"of {', '.join(ways)}")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    options = parser.parse_args()
    os.environ["RLCORE_COMPILE_CACHE"] = "off"
    print(f"| Job | {' | '.join(PARTS)} | Sum |\n{'|---' * (len(PARTS) + 2)}|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new_processes:
        for name in options.jobs:
            driver = name.partition(":")[2] or "compiled"
            parts = new_processes.submit(parts_of, ways[name], driver, options.device).result()
            print(f"| `{name}` | {' | '.join(f'{part:.1f}' for part in (*parts, sum(parts)))} |", flush=True)


if __name__ == "__main__":
    main()
