"""Runs the programs in `supervisord.conf` under supervisord, which restarts them when they die and rotates their logs.

Each program starts through `main`, which records its process, so that `rlcore down` finds it if supervisord is killed.
"""

import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from flows import NO_TELEMETRY
from flows.services import leases, record
from flows.support.home import home_folder
from flows.support.processes import Process, identify
from rlcore.home import home


def start(with_mlflow: bool) -> Process:
    """Start supervisord in the background."""
    variables = {"RLCORE_PYTHON": shlex.quote(sys.executable), "RLCORE_START_MLFLOW": str(with_mlflow)}
    with (home_folder("services") / "supervisor.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "supervisor.supervisord", "-c", Path(__file__).with_name("supervisord.conf")],
            env=os.environ | NO_TELEMETRY | variables | {"RLCORE_HOME": str(home())},
            cwd=home(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return identify(process.pid)


def main(name: str) -> None:
    """Record this process as the program `name`, then replace it with that program."""
    with record.lock():
        if not (services := record.running()):
            return
        if name in services.children and not services.ready:  # A program that dies during start-up fails `rlcore up`.
            record.write(replace(services, error=services.error or f"the {name} process ended"))
            return services.supervisor.send_signal(signal.SIGTERM)
        record.write(replace(services, children=services.children | {name: (identify(),)}))
    if name == "worker":
        while (current := record.running()) and not current.deployed:
            time.sleep(0.1)
        if current is None:
            return
        if services.prefect_port:
            leases.configure_client(services.prefect_port)
    worker_options = f"--pool {record.POOL} --name {services.worker_name} --limit {services.worker_limit}"
    modules = {
        "maintenance": "flows.operations.maintenance",
        "mlflow": f"flows.operations.mlflow_server --port {services.mlflow_port}",
        "worker": f"prefect worker start {worker_options} --install-policy never",
    }
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Reading from supervisord's pipe would block forever.
    os.execv(sys.executable, [sys.executable, "-P", "-m", *modules[name].split()])


if __name__ == "__main__":
    main(sys.argv[1])
