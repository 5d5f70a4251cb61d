"""A short soak. `python -m benchmarks.soak` kills thirty times."""

import subprocess
import sys
from pathlib import Path


def test_runs_that_are_killed_at_every_kind_of_moment_end_as_undisturbed_ones_do(newcomer):
    command = [sys.executable, "-m", "benchmarks.soak", "--kills", "5"]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=newcomer.environ(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for part in ("1 in checkpoint", "1 in upload", "1 in start", "yes  the same weights", "yes  one value for each"):
        assert done.stdout.count(part) == 2
