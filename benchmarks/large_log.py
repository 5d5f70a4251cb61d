"""Loads a Parquet log of ten million shuffled rows in a new process, and measures the time and the memory.

    python -m benchmarks.large_log [--rows N]

The exit code is 1 if that takes over a minute, or over three times the log's size as float32.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

OBSERVATIONS, ACTIONS = [f"x{index}" for index in range(8)], ["a0", "a1"]
OTHERS = {"reward": "reward", "episode": "episode", "time": "time", "terminated": "done"}


def write(file: Path, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    step = rng.permutation(rows)
    columns = {name: rng.random(rows) for name in (*OBSERVATIONS, *ACTIONS, "reward")}
    columns |= {"episode": step // 500, "time": step.astype("datetime64[s]"), "done": step % 500 == 499}
    pq.write_table(pa.table(columns), file)


def load(file: Path) -> tuple[int, float, int]:
    """The steps, the seconds, and the bytes by which the process's peak has grown after its imports."""
    import rlcore.datasets.logs
    from rlcore.config.dataset import DatasetSettings

    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    settings = DatasetSettings(path=file, observations=OBSERVATIONS, actions=ACTIONS, action_range=(0, 1), **OTHERS)
    before, started = peak(), time.perf_counter()
    dataset = rlcore.datasets.load_dataset(settings)
    dataset.split(settings)
    return dataset.steps, time.perf_counter() - started, peak() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows, context = parser.parse_args().rows, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        pool.submit(write, file := Path(folder) / "log.parquet", rows).result()
        steps, seconds, used = pool.submit(load, file).result()
    size = 4 * rows * (len(OBSERVATIONS) + len(ACTIONS) + len(OTHERS))
    print(f"{steps:,} steps in {seconds:.1f} s and {used / 1e9:.2f} GB, {used / size:.2f} times the size as float32")
    return int(seconds > 60 or used > 3 * size)


if __name__ == "__main__":
    sys.exit(main())
