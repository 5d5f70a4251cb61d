"""Trains the Atari presets on Pong, saves a checkpoint, resumes in a new process, and measures peak memory.

    python -m benchmarks.atari [CASE ...]

`dqn-full` acts at random until the replay buffer is full, which gives the largest possible checkpoint. The exit code
is 1 if a case uses more than 3.5 GB, or if its environments are not restored exactly. It needs Unix.
"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

from benchmarks.peak import peak_bytes

LIMIT_GB = 3.5
CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "ppo": (10_000, {"agent": "ppo", "steps": 20_000}),
    "dqn": (15_000, {"agent": "dqn", "steps": 20_000}),
    "dqn-full": (100_500, {"agent": "dqn", "steps": 101_000, "learning_starts": 100_000}),
}
"""For each case: the steps to train before the checkpoint, and the arguments of `Trainer`."""


def part(case: str, folder: str, resume: bool) -> dict[str, float]:
    from rlcore import Trainer

    pause, arguments = CASES[case]
    with mock.patch.object(logging.getLogger("rlcore"), "warning") as notices:
        trainer = Trainer.load(folder) if resume else Trainer("ALE/Pong-v5", device="cpu", **arguments)
    with trainer:
        trainer.run(None if resume else pause)
        trainer.save(folder)
    peak = peak_bytes()
    counts = {"steps": trainer.steps, "gradient_steps": trainer.gradient_steps, "notices": notices.call_count}
    return counts | {"gigabytes": peak / 1e9}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    cases, failed = parser.parse_args().cases, False
    if unknown := set(cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    print("| Case | Steps | Gradient steps | Peak GB before resuming | Peak GB after | Environments restored |")
    print("|---|---|---|---|---|---|")
    for case in cases or CASES:
        new_processes = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as folder, new_processes as pool:
            first, second = (pool.submit(part, case, folder, resume).result() for resume in (False, True))
        failed |= bool(second["notices"]) or max(first["gigabytes"], second["gigabytes"]) > LIMIT_GB
        print(
            f"| {case} | {second['steps']:,} | {second['gradient_steps']:,} | {first['gigabytes']:.2f} "
            f"| {second['gigabytes']:.2f} | {'no' if second['notices'] else 'exactly'} |",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
