"""Runs the `rlcore` command with a given folder as both its home folder and its current folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def variables(home: Path) -> dict[str, str]:
    """The environment variables for a command in `home`: ours, without those that point to other servers."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "PREFECT_"))}
    return own | {"RLCORE_HOME": str(home)}


def start(home: Path, *arguments: str, quiet: bool = False, **more: str) -> "subprocess.Popen[str]":
    """Starts `rlcore` with `--json`. `more` are extra environment variables, and `quiet` hides its progress."""
    command = [str(Path(sys.executable).with_name("rlcore")), *arguments, "--json"]
    progress = subprocess.DEVNULL if quiet else None
    return subprocess.Popen(
        command, env=variables(home) | more, cwd=home, stdout=subprocess.PIPE, stderr=progress, text=True
    )


def timed(home: Path, *arguments: str, quiet: bool = False) -> tuple[float, dict[str, Any]]:
    """Runs `rlcore` to its end. Returns the seconds that the process took, and its JSON output."""
    started = time.perf_counter()
    with start(home, *arguments, quiet=quiet) as process:
        printed = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"rlcore {' '.join(arguments)} failed: {printed}")
    return time.perf_counter() - started, json.loads(printed)
