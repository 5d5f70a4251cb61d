"""A worker process of this machine. Orders come on its standard input, and the end of that asks it to stop."""

import gc
import logging
import os
import pickle
import queue
import threading
import time
import warnings
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

from flows.events import Event, watching
from flows.support.interrupts import stop_on_signals
from rlcore.errors import RlcoreWarning
from rlcore.progress import Progress

GRACE_SECONDS = 50
"""From the request to stop until the worker ends, whatever it is doing."""


class _Reporter(logging.Handler):
    """Sends the flow an outcome, the share of a run that is done, or the text of a notice."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(logging.WARNING)
        self._pipe, self._sending = pipe, threading.Lock()

    def send(self, message: Any) -> None:
        with self._sending, suppress(OSError):  # The flow has died. The run still saves itself.
            self._pipe.write(pickle.dumps(message))
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.getMessage())

    def warn(self, message: Warning | str, category: type[Warning], filename: str, *_: Any, **__: Any) -> None:
        if issubclass(category, RlcoreWarning) or not ("-packages" in filename or category is ResourceWarning):
            self.send(str(message))

    def watch(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.send(event.steps / event.budget)


def _listen(pipe: IO[bytes], orders: "queue.SimpleQueue[bytes]", stop: threading.Event) -> None:
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            orders.put(pickle.load(pipe))  # Still pickled, as its class may not have been imported yet.
    stop.set()
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    pipe, reporter = os.fdopen(os.dup(0), "rb"), _Reporter(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Environments print.
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    with stop_on_signals() as stop, watching(reporter.watch):
        threading.Thread(target=_listen, args=(pipe, orders, stop), daemon=True).start()
        gc.disable()  # Imports make millions of objects that stay.
        from flows.executors.work import work

        import_module("rlcore.trainer")
        gc.freeze()
        gc.enable()
        warnings.showwarning = reporter.warn
        for name in ("rlcore", "flows"):
            logging.getLogger(name).handlers, logging.getLogger(name).propagate = [reporter], False
        for name in () if os.environ.get("RLCORE_DEBUG") else ("mlflow", "alembic", "urllib3", "matplotlib"):
            logging.getLogger(name).handlers, logging.getLogger(name).propagate = [logging.NullHandler()], False
        while not stop.is_set():
            with suppress(queue.Empty):
                reporter.send(work(pickle.loads(orders.get(timeout=0.05)), stop))
    os._exit(0)


if __name__ == "__main__":
    main()
