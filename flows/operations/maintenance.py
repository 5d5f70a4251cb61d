"""The program of `rlcore up` that deploys the flows, keeps the Prefect server running and recovers crashed runs.

supervisord does not run the Prefect server, because other commands share it and may still need it after `rlcore down`.
"""

import logging
import os
import signal
import threading
from contextlib import ExitStack
from itertools import count

from flows.operations import control, health
from flows.services import leases, record
from flows.services.record import Services
from rlcore.errors import RlcoreError
from rlcore.secrets.redaction import redact_text

_MAX_LOG_BYTES = 20 * 2**20
_CHECK_SECONDS = 3
_CHECKS_PER_FULL_SWEEP = 20
"""A full sweep also looks for runs on other machines that have stopped sending heartbeats."""

logger = logging.getLogger("flows.maintenance")


def _start_up(services: Services, stop: threading.Event) -> None:
    from flows.operations import deploy
    from flows.parameters import move_blocks_to_the_home
    from flows.services.client import require_server
    from flows.tracking.store import open_store

    open_store()
    if services.prefect_port:
        leases.ensure_server().wait_until_ready()
        while health.problem(services, "prefect"):
            _pause(stop)
        move_blocks_to_the_home()
    else:
        require_server()
    deploy.deploy_flows()
    record.update(deployed=True)
    while not (deploy.worker_is_online(services.worker_name) and health.own_services_are_healthy(services)):
        _pause(stop)
    record.update(ready=True)


def _pause(stop: threading.Event) -> None:
    if stop.wait(0.2):  # `rlcore up` stops the services when they take too long.
        raise RlcoreError("they were stopped before they were ready")


def _maintain(services: Services, stop: threading.Event) -> None:
    """Returns when asked to stop, or when supervisord was killed."""
    from flows.recovery import sweep

    runs_log = record.path().with_name("runs.log")
    for check in count():
        try:
            if services.prefect_port:
                leases.ensure_server().wait_until_ready()
            if runs_log.exists() and runs_log.stat().st_size > _MAX_LOG_BYTES:  # Runs hold it open, so truncate it.
                runs_log.with_suffix(".old").write_bytes(runs_log.read_bytes()[-_MAX_LOG_BYTES:])
                os.truncate(runs_log, 0)
            sweep(everywhere=check % _CHECKS_PER_FULL_SWEEP == 0)
        except Exception as error:
            logger.warning("%s: %s", type(error).__name__, redact_text(str(error)))
        if not stop.wait(_CHECK_SECONDS) and not record.path().exists():  # The home folder was deleted.
            services.supervisor.send_signal(signal.SIGTERM)
            stop.wait(control.CHECKPOINT_SECONDS)
        if stop.is_set() or not services.supervisor.is_alive():
            return


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    stop, services = threading.Event(), record.read()
    assert services is not None
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        try:
            if services.prefect_port:
                stack.enter_context(leases.lease())
                leases.configure_client(services.prefect_port)  # This port stays the same if the server is restarted.
            if not services.ready:
                _start_up(services, stop)
        except Exception as error:
            if not stop.is_set():
                record.update(error=redact_text(str(error)))
            raise
        _maintain(services, stop)
        if stop.is_set():
            control.stop_children(record.read() or services)
    os._exit(0)  # Prefect's threads would keep trying to send events to the server that has just stopped.


if __name__ == "__main__":
    main()
