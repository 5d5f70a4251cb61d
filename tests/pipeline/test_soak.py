"""A short soak. `python -m benchmarks.soak` kills each of its jobs thirty times."""

import subprocess
import sys
from pathlib import Path


def soak(user, *options):
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=user.environ(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_runs_that_are_killed_at_every_kind_of_moment_end_as_undisturbed_ones_do(newcomer):
    done = soak(newcomer, "--kills", "3", "--jobs", "sac-compiled", "ppo-host")
    assert all(
        f"in {moment}" in done.stderr for moment in ("checkpoint", "upload", "training", "start", "registration")
    )
    assert done.stdout.count("yes  the same weights") == done.stdout.count("yes  one value for each") == 2


def test_a_killed_retraining_promotion_and_rollback_leave_one_champion(newcomer):
    assert soak(newcomer, "--kills", "3", "--jobs", "champion").stdout.count("yes  ") == 4
