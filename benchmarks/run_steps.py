"""Runs exported training steps on any device that JAX has, compares them with their results on a CPU, and times them.

    python run_steps.py [FOLDER] [--platforms gpu cpu] [--rollouts 16] [--tolerance 0.05]

FOLDER is what `benchmarks.export_steps` wrote, and by default the folder of this file. It needs only JAX. This tests
the XLA programs, and not where TensorFlow places its tensors.

The difference is measured after one rollout and its update. For each part of the state, such as the actor, it is the
distance from the exported result, as a share of how far the step moved that part. So a step that does nothing is off
by 1. The exit code is 1 if a difference is above the tolerance, or if a second run does not repeat the first exactly.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

# What TensorFlow's `enable_op_determinism` sets, which rlcore uses on a GPU.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")

import jax
import numpy as np
from jax.extend.backend import get_backend

Arrays = dict[str, np.ndarray]


def largest_difference(before: Arrays, expected: Arrays, found: Arrays) -> tuple[float, str]:
    """The largest difference of any part of the state, and that part's name."""
    squares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for name, value in expected.items():
        others = found[name], before.get(name, 0)
        squares[name.partition("/")[0]] += [np.square(value.astype(float) - other).sum() for other in others]
    shares = {part: np.sqrt(off / max(moved, 1e-30)) for part, (off, moved) in squares.items()}
    return max((float(np.nan_to_num(share, nan=np.inf)), part) for part, share in shares.items())


def measure(folder: Path, platform: str, rollouts: int, tolerance: float) -> bool:
    """Prints a row of the table, and returns whether the results hold."""
    inputs, expected = (dict(np.load(folder / f"{name}.npz")) for name in ("inputs", "results"))
    device, started = jax.devices(platform)[0], time.perf_counter()
    program = get_backend(platform).compile_and_load((folder / "program.mlir").read_text(), [device])
    compile_seconds = time.perf_counter() - started

    def run(rollouts: int) -> tuple[Arrays, float]:
        given = inputs | {"counters": np.append(inputs["counters"][:-1], rollouts)}
        arguments = jax.block_until_ready([jax.device_put(value, device) for value in given.values()])
        started = time.perf_counter()
        results = jax.block_until_ready(program.execute(arguments))
        seconds = time.perf_counter() - started
        return dict(zip(expected, map(np.asarray, results), strict=True)), seconds

    difference, part = largest_difference(inputs, expected, run(1)[0])
    (first, *others), seconds = zip(*(run(rollouts) for _ in range(3)), strict=True)
    repeats = all(value.tobytes() == other[name].tobytes() for other in others for name, value in first.items())
    rate = rollouts * json.loads((folder / "job.json").read_text())["rollout_size"] / statistics.median(seconds)
    cells = folder.name, device.device_kind, f"{difference:.1e} ({part})", "yes" if repeats else "no"
    print(f"| {' | '.join(cells)} | {compile_seconds:.1f} | {rate:,.0f} |", flush=True)
    return difference <= tolerance and repeats


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent)
    parser.add_argument("--platforms", nargs="+", help="by default JAX's best, and the CPU")
    parser.add_argument("--rollouts", type=int, choices=range(1, 257), default=16, metavar="N", help="per timed call")
    parser.add_argument("--tolerance", type=float, default=0.05)
    arguments = parser.parse_args()
    if not (jobs := sorted(file.parent for file in arguments.folder.glob("*/program.mlir"))):
        parser.error(f"{arguments.folder} holds no exported steps")
    jax.config.update("jax_enable_x64", True)
    platforms = arguments.platforms or dict.fromkeys([jax.default_backend(), "cpu"])
    print("| Job | Device | Difference | Repeats | Seconds to compile | Steps per second |\n|---|---|---|---|---|---|")
    holds = [measure(job, each, arguments.rollouts, arguments.tolerance) for job in jobs for each in platforms]
    return int(not all(holds))


if __name__ == "__main__":
    sys.exit(main())
