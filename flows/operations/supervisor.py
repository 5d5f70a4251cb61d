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

from flows.operations import control, health
from flows.services import record
from flows.services.leases import HOST, ServerFiles, ensure_server, prefect_server
from flows.services.record import POOL, Services
from flows.support import processes
from rlcore.errors import RlcoreError
from rlcore.home import home
from rlcore.secrets.redaction import redact_text

_TURN_SECONDS = 3
_TURNS_BETWEEN_FULL_SWEEPS = 20
_MAX_LOG_BYTES = 20 * 2**20

logger = logging.getLogger("flows.supervisor")


class Supervisor:
    def __init__(self, prefect: int | None, mlflow: int | None, limit: int) -> None:
        store_uri, api = os.environ.get("MLFLOW_TRACKING_URI"), os.environ.get("PREFECT_API_URL", "")
        prefect_url = f"http://{HOST}:{prefect}" if prefect else api.rstrip("/").removesuffix("/api")
        mlflow_url = f"http://{HOST}:{mlflow}" if mlflow else str(store_uri).rstrip("/")
        addresses = prefect_url, prefect, mlflow_url, mlflow, store_uri
        self.services = Services(processes.identify(), *addresses, home=str(home()))
        self._limit, self._worker_name = limit, f"rlcore-{uuid.uuid4().hex[:8]}"
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self.stop = threading.Event()

    def note(self, **changes: object) -> None:
        self.services = replace(self.services, **changes)  # type: ignore[arg-type]
        record.write(self.services)

    def _spawn(self, name: str, *arguments: str, **variables: str) -> None:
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
        if port := self.services.mlflow_port:
            self._spawn("mlflow", "flows.operations.mlflow_server", "--port", str(port))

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
        from flows.parameters import move_blocks_to_the_home
        from flows.services.client import require_server
        from flows.tracking.store import open_store

        open_store()
        if server:
            server.wait_until_ready()
            self._wait_for("Prefect", lambda: not health.problem(self.services, "prefect"))
            move_blocks_to_the_home()
        else:
            require_server()
        deploy.deploy_flows()
        self._start_worker()
        if self.services.mlflow_port:
            self._wait_for("MLflow", lambda: not health.problem(self.services, "mlflow"))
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
        for name, start in (("mlflow", self._start_mlflow), ("worker", self._start_worker)):
            if name in self._running and self._running[name].poll() is not None:
                logger.warning("The %s process ended, and is started again.", name)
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
