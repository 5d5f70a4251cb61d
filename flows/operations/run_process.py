"""The process in which the worker of `rlcore up` executes one flow run. It can outlive the worker."""

import gc
import os
import runpy
import uuid
from importlib import import_module

from flows.support import presence
from flows.support.home import home_folder


def main() -> None:
    log = os.open(home_folder("services") / "runs.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    # `flows.recovery` deletes this PID file once the process has ended.
    presence.place("flow", uuid.UUID(os.environ["PREFECT__FLOW_RUN_ID"]), "worker")
    gc.disable()  # Imports create millions of long-lived objects, which are slow to scan for garbage.
    import_module("flows.operations.deploy")
    gc.freeze()
    gc.enable()
    runpy.run_module("prefect.engine", run_name="__main__")


if __name__ == "__main__":
    main()
