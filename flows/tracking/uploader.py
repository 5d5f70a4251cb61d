"""Sends metrics and files to MLflow from a thread, and keeps them while the server is down."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from mlflow.entities import Metric

from flows.tracking.store import Store, is_transient
from rlcore.errors import RlcoreError

_INTERVAL_SECONDS = 5.0
_BATCH = 1000  # The most metrics that MLflow takes in one call.

logger = logging.getLogger(__name__)


class Uploader:
    """Only `flush` waits for the store. Calls that fail during an outage are retried, in their original order."""

    def __init__(self, store: Store, run_id: str, before_sending: Callable[[], None]) -> None:
        """`before_sending` runs in the thread every few seconds. An RlcoreError from it ends all sending."""
        self.failure: RlcoreError | None = None
        self.outage: Exception | None = None
        """Why the latest attempt to send did not get through."""
        self._store, self._run_id, self._before_sending = store, run_id, before_sending
        self._metrics: deque[Metric] = deque()
        self._jobs: dict[str, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._wake = threading.Event()
        self._closed = False
        threading.Thread(target=self._loop, name="mlflow-uploader", daemon=True).start()

    def add_metrics(self, metrics: Iterable[Metric]) -> None:
        with self._changed:
            self._metrics.extend(metrics)

    def add_job(self, what: str, job: Callable[[], object]) -> None:
        """Queue `job` last. It replaces a queued job with the same `what`."""
        with self._changed:
            self._jobs.pop(what, None)
            self._jobs[what] = job

    def hurry(self) -> None:
        """Start sending now."""
        self._wake.set()

    def flush(self, seconds: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait until all is sent. Returns False if the store stays down for `seconds`, or on `give_up`."""
        self.hurry()
        deadline = time.monotonic() + seconds
        with self._changed:
            while (self._metrics or self._jobs) and not self.failure:
                if not self.outage:
                    deadline = time.monotonic() + seconds
                elif time.monotonic() > deadline or give_up():
                    return False
                self._changed.wait(0.2)
            return self.failure is None

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _loop(self) -> None:
        while not self.failure:
            self._wake.wait(_INTERVAL_SECONDS)
            self._wake.clear()
            if self._closed:
                return
            try:
                self._attempt("the run's state", self._before_sending)
                self._send_waiting()
                self.outage = None
            except RlcoreError as error:
                self.failure = error
            except Exception as error:
                if not self.outage:
                    logger.warning("MLflow does not answer. What it misses is kept, and sent when it is back.")
                self.outage = error
            with self._changed:
                self._changed.notify_all()

    def send_metrics(self) -> None:
        """Send the queued metrics. This must run in the uploader's thread, that is, from a job."""
        remaining = len(self._metrics)
        while remaining:
            with self._changed:
                batch = list(islice(self._metrics, min(remaining, _BATCH)))
            # Resending a batch whose answer was lost is harmless, as MLflow skips identical rows.
            self._attempt("some metrics", partial(self._store.client.log_batch, self._run_id, batch))
            remaining -= len(batch)
            with self._changed:
                for _ in batch:
                    self._metrics.popleft()

    def _send_waiting(self) -> None:
        with self._changed:
            jobs = list(self._jobs.items())
        self.send_metrics()
        for what, job in jobs:
            self._attempt(what, job)
            with self._changed:
                if self._jobs.get(what) is job:
                    del self._jobs[what]

    @staticmethod
    def _attempt(what: str, call: Callable[[], object]) -> None:
        """Make the call. If MLflow refuses it for good, log that and move on, so that later calls are not blocked."""
        try:
            call()
        except Exception as error:
            if isinstance(error, RlcoreError) or is_transient(error):
                raise
            logger.warning("MLflow refused %s: %s", what, error)
