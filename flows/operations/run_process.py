"""The process in which the worker of `rlcore up` executes one flow run. It can outlive the worker."""

import os
import runpy
import uuid
from importlib import import_module

from flows.support import pid_files
from flows.support.home import home_folder
from flows.support.startup import without_collection


def main() -> None:
    log = os.open(home_folder("services") / "runs.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    # `flows.recovery` deletes this PID file once the process has ended.
    pid_files.write("flow", uuid.UUID(os.environ["PREFECT__FLOW_RUN_ID"]), "worker")
    with without_collection():
        import_module("flows.operations.deploy")
    runpy.run_module("prefect.engine", run_name="__main__")


if __name__ == "__main__":
    main()
