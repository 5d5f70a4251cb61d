"""The main function of a local worker process, which executes run requests one after another."""

import logging
import multiprocessing
import os
import threading
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from flows.events import Event, watching
from flows.support.interrupts import stop_on_signals
from flows.support.startup import silence_libraries, without_collection
from rlcore.progress import Progress

GRACE_SECONDS = 50
"""How long a worker may take to save a checkpoint after it was asked to stop. It then exits regardless."""


class _Reporter(logging.Handler):
    """Sends the flow a run's progress (a float from 0 to 1), its warnings (strings) and finally its `Outcome`."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.WARNING)
        self._connection, self._sending = connection, threading.Lock()

    def send(self, message: Any) -> None:
        with self._sending, suppress(OSError):  # Even if the flow has died, the run goes on to save its checkpoint.
            self._connection.send(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.getMessage())

    def watch(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.send(event.steps / event.budget)


def _stop_when_closed(stop_pipe: Connection, stop: threading.Event) -> None:
    stop_pipe.poll(None)
    stop.set()
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def main(connection: Connection, stop_pipe: Connection) -> None:
    """Serve until the other end of `stop_pipe` is closed, which happens when the flow stops its runs or dies."""
    os.setsid()  # Ctrl-C must arrive only once, through the flow.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What an environment prints must stay out of the command's output.
    # Undo what starting through loky has changed for the processes that an environment may start.
    os.set_inheritable(connection.fileno(), False)
    multiprocessing.set_start_method(None, force=True)
    reporter = _Reporter(connection)
    with stop_on_signals() as stop, watching(reporter.watch):
        threading.Thread(target=_stop_when_closed, args=(stop_pipe, stop), daemon=True).start()
        with without_collection():
            from flows.executors.work import work

            import_module("rlcore.trainer")
        silence_libraries(reporter.send)
        for name in ("rlcore", "flows"):
            logging.getLogger(name).handlers, logging.getLogger(name).propagate = [reporter], False
        with suppress(EOFError, ConnectionError):  # The flow has died.
            while not stop.is_set():
                if connection.poll(0.05):
                    reporter.send(work(connection.recv(), stop))
    os._exit(0)
