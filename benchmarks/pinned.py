"""Runs a script pinned to a given number of cores."""

import json
import os
import subprocess
from typing import Any


def run_pinned(command: list[Any], variables: dict[str, str], cores: int) -> dict[str, float]:
    """Returns the JSON object on the last line of the script's output, with `cores` added."""

    def pin() -> None:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    printed = subprocess.check_output(list(map(str, command)), env=os.environ | variables, preexec_fn=pin)
    return dict(json.loads(printed.splitlines()[-1]), cores=cores)
