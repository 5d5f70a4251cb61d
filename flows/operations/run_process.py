"""The process in which the worker of `rlcore up` carries out one flow run. It can outlive the worker."""

import gc
import os
import runpy
import uuid
from importlib import import_module

from flows.operations.control import log_path
from flows.support import presence


def main() -> None:
    log = os.open(log_path("runs"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    presence.place("flow", uuid.UUID(os.environ["PREFECT__FLOW_RUN_ID"]), "worker")  # The supervisor clears it away.
    gc.disable()  # Imports make millions of objects that stay.
    import_module("flows.operations.deploy")
    gc.freeze()
    gc.enable()
    runpy.run_module("prefect.engine", run_name="__main__")


if __name__ == "__main__":
    main()
