"""The process behind `rlcore up`. It keeps both servers and a worker running, and recovers runs that have crashed."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

from flows.operations import control
from flows.services import record
from flows.services.leases import HOST, ServerFiles, ensure_server, prefect_server
from flows.services.record import POOL, Services
from flows.support import processes
from flows.support.redaction import redact_text
from rlcore.errors import RlcoreError
from rlcore.home import home

_TURN_SECONDS = 3
_TURNS_BETWEEN_FULL_SWEEPS = 20
_MAX_LOG_BYTES = 20 * 2**20

logger = logging.getLogger("flows.supervisor")


class Supervisor:
    def __init__(self, prefect: int | None, mlflow: int | None, limit: int) -> None:
        store_uri, api = os.environ.get("MLFLOW_TRACKING_URI"), os.environ.get("PREFECT_API_URL", "")
        prefect_url = f"http://{HOST}:{prefect}" if prefect else api.rstrip("/").removesuffix("/api")
        mlflow_url = f"http://{HOST}:{mlflow}" if mlflow else str(store_uri).rstrip("/")
        self.services = Services(processes.identify(), prefect_url, prefect, mlflow_url, mlflow, store_uri)
        self._limit, self._worker_name = limit, f"rlcore-{uuid.uuid4().hex[:8]}"
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self.stop = threading.Event()

    def note(self, **changes: object) -> None:
        self.services = replace(self.services, **changes)  # type: ignore[arg-type]
        record.write(self.services)

    def _spawn(self, name: str, *arguments: str, **variables: str) -> None:
        processes.stop(self.services.children.get(name, ()), 0)  # A server's own children would keep its port.
        with control.log_path(name).open("ab") as log:
            process = self._running[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", *arguments],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.note(children=self.services.children | {name: (processes.identify(process.pid),)})

    def _start_mlflow(self) -> None:
        from flows.tracking.store import open_store, server_arguments

        store = open_store()  # It creates the database under a lock, which the server would not.
        if port := self.services.mlflow_port:
            variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": store.uri}
            self._spawn("mlflow", "mlflow", "server", *server_arguments(port), **variables)

    def _note_mlflows_children(self) -> None:
        if known := self.services.children.get("mlflow"):
            family = (known[0], *known[0].descendants())
            if known[0].is_alive() and family != known:
                self.note(children=self.services.children | {"mlflow": family})

    def _start_worker(self) -> None:
        options = [
            "--pool",
            POOL,
            "--name",
            self._worker_name,
            "--limit",
            str(self._limit),
            "--install-policy",
            "never",
        ]
        settings = {"PREFECT_WORKER_QUERY_SECONDS": "2", "PREFECT_WORKER_PREFETCH_SECONDS": "1"}
        self._spawn(
            "worker", "prefect", "worker", "start", *options, **settings, PREFECT_LOGGING_EXTRA_LOGGERS="rlcore,flows"
        )

    def _wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + control.START_SECONDS
        while not condition():
            self._note_mlflows_children()
            if ended := [name for name, process in self._running.items() if process.poll() is not None]:
                raise RlcoreError(f"the {ended[0]} process ended")
            if self.stop.wait(0.2) or time.monotonic() > deadline:
                raise RlcoreError(f"{what} did not answer")

    def start(self, stack: ExitStack) -> None:
        if self.services.prefect_port:
            ServerFiles.of_home().publish(self.services.prefect_port, self.services.supervisor)
        server = stack.enter_context(prefect_server())
        stack.callback(lambda: control.stop_children(self.services))
        if server:  # The public address stays the same when the server is restarted.
            os.environ["PREFECT_API_URL"] = f"{self.services.prefect_url}/api"
            del os.environ["PREFECT_CLIENT_MAX_RETRIES"]
        self._start_mlflow()

        from flows.operations import deploy

        if server:
            server.wait_until_ready()
            self._wait_for("Prefect", lambda: control.health(self.services)["prefect"])
        deploy.deploy_flows()
        self._start_worker()
        self._wait_for("MLflow", lambda: control.health(self.services)["mlflow"])
        self._wait_for("the worker", lambda: deploy.worker_is_online(self._worker_name))
        self.note(ready=True)

    def keep_running(self) -> None:
        from flows.recovery import sweep

        for turn in count():
            try:
                self._restart_what_ended()
                sweep(everywhere=turn % _TURNS_BETWEEN_FULL_SWEEPS == 0)
            except Exception as error:
                logger.warning("%s: %s", type(error).__name__, redact_text(str(error)))
            if self.stop.wait(_TURN_SECONDS) or not home().exists():
                return

    def _restart_what_ended(self) -> None:
        if self.services.prefect_port:
            ensure_server(ServerFiles.of_home()).wait_until_ready()
        self._note_mlflows_children()
        for name, start in (("mlflow", self._start_mlflow), ("worker", self._start_worker)):
            if name in self._running and self._running[name].poll() is not None:
                logger.warning("The %s process ended, and is started again.", name)
                if name == "worker":  # Its runs go on without it.
                    self.note(children=self.services.children | {name: ()})
                start()
        for log in record.path().parent.glob("*.log"):
            if log.stat().st_size > _MAX_LOG_BYTES:
                log.with_suffix(".old").write_bytes(log.read_bytes()[-_MAX_LOG_BYTES:])
                os.truncate(log, 0)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    supervisor = Supervisor(**json.loads(sys.argv[1]))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: supervisor.stop.set())
    supervisor.note()
    with ExitStack() as stack:
        try:
            supervisor.start(stack)
        except Exception as error:
            supervisor.note(error=redact_text(str(error)))
            raise
        supervisor.keep_running()
    os._exit(0)  # Prefect's threads would go on offering events to the server that has just stopped.


if __name__ == "__main__":
    main()
