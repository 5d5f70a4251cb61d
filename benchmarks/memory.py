"""Measures the time and the peak memory of a whole `rlcore` command, including the servers that it starts.

    python -m benchmarks.memory [--limit GB] -- train CartPole-v1

The command runs in a new home folder. Resident memory is summed over its processes ten times a second, which
counts shared pages more than once. The exit code is 1 if the command fails or uses more memory than `--limit`.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def resident(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--limit", type=float, default=2.0, metavar="GB")
    parser.add_argument("command", nargs="*", default=["train", "CartPole-v1"])
    arguments = parser.parse_args()
    own = whole = 0
    with tempfile.TemporaryDirectory() as home:
        started = time.perf_counter()
        command = [Path(sys.executable).with_name("rlcore"), *arguments.command]
        with subprocess.Popen(command, env=os.environ | {"RLCORE_HOME": home}, stdout=sys.stderr) as child:
            root = psutil.Process(child.pid)
            while child.poll() is None:
                with contextlib.suppress(psutil.Error):
                    sizes = [resident(process) for process in (root, *root.children(recursive=True))]
                    own, whole = max(own, sizes[0]), max(whole, sum(sizes))
                time.sleep(0.1)
        seconds = time.perf_counter() - started
    print(f"{seconds:.0f} s; peak {own / 1e9:.2f} GB in the command, {whole / 1e9:.2f} GB with its child processes")
    return int(child.returncode != 0 or whole > arguments.limit * 1e9)


if __name__ == "__main__":
    sys.exit(main())
