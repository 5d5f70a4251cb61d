"""Starts the fork server of `forking/`, and gives the variables under which a process uses it."""

import os
import subprocess
import sys
import time
from pathlib import Path

from filelock import FileLock

FORKING = Path(__file__).with_name("forking")


def fork_variables(name="forks", prefix=()):
    """All workers of a test run share the server of a `name`, which runs through the program `prefix`. Linux only."""
    if sys.platform != "linux":
        return {}
    address = Path(os.environ["RLCORE_TEST_SHARED"]) / name
    owner = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else os.getpid()
    with FileLock(f"{address}.lock"), address.with_suffix(".log").open("a") as log:
        if not address.exists():
            quiet = {"MLFLOW_CONFIGURE_LOGGING": "false", "PREFECT_INTERNAL_LOGGING_LEVEL": "CRITICAL"}
            homes = {"RLCORE_HOME": "x" * 1000, "PREFECT_HOME": f"{address}-prefect"}  # Each fork overwrites the first.
            command = [*prefix, sys.executable, "-P", FORKING / "server.py", address, str(owner)]
            server = subprocess.Popen(
                command, env=os.environ | quiet | homes, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            while not address.exists():
                assert server.poll() is None, address.with_suffix(".log").read_text()
                time.sleep(0.05)
    return {"PYTHONPATH": str(FORKING), "RLCORE_TEST_FORKS": str(address)}
