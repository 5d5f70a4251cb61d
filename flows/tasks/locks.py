"""Lets one retraining run at a time for each name.

Within one home, a file lock does that, and is released as soon as its process dies. On a shared Prefect server, a
concurrency limit also covers other machines. Its lease expires a minute after its process dies.
"""

import logging
import os
import threading
import time
from contextlib import ExitStack, suppress
from uuid import UUID

import httpx
from filelock import FileLock, Timeout
from prefect import get_client
from prefect.settings import temporary_settings

from flows.services.leases import OWN_SERVER
from flows.support.home import home_folder, short_hash
from flows.tracking.store import OUTAGE_SECONDS
from rlcore.errors import TrainingError

_LEASE_SECONDS = 60
_WAITING = "Another retraining of %s is running. This one waits for it."
_without_retries = temporary_settings({"client.max_retries": 0})
"""A decorator that turns off the retries of Prefect's client, which last a minute and ignore Ctrl-C."""

logger = logging.getLogger(__name__)


def _take(stack: ExitStack, key: str) -> bool:
    try:
        stack.enter_context(FileLock(home_folder("locks") / f"retrain-{key}.lock", blocking=False))
    except Timeout:
        return False
    return True


class RetrainingLock:
    """Held until `stack` closes. Prefect's own `concurrency` would end the run whenever its server is unreachable."""

    def __init__(self, stack: ExitStack, name: str, stop: threading.Event) -> None:
        self._stack, self._name, self._stop = stack, name, stop
        self._lease: UUID | None = None

    def acquire(self, request: str | None = None) -> bool:
        """Wait for the lock. Returns False if `stop` is set, or if an identical `request` is waiting already."""
        if not _take(self._stack, short_hash(self._name)):
            with ExitStack() as waiting:
                if request and not _take(waiting, short_hash(self._name, request)):
                    return False
                logger.warning(_WAITING, self._name)
                while not _take(self._stack, short_hash(self._name)):
                    if self._stop.wait(0.5):
                        return False
        if not os.environ.get(OWN_SERVER):
            self._client = self._stack.enter_context(get_client(sync_client=True))
            released = threading.Event()
            self._stack.callback(self._release, released)
            threading.Thread(target=self._keep_renewing, args=(released,), daemon=True).start()
        return self.confirm()

    def confirm(self) -> bool:
        """Wait until this process holds the server's lease, which an outage may have lost. False if `stop` is set."""
        away_since = None
        while not os.environ.get(OWN_SERVER):
            try:
                if self._renew() or self._take_lease():
                    break
                away_since = None
                logger.warning(_WAITING, self._name)
            except httpx.HTTPError as error:
                if isinstance(error, httpx.HTTPStatusError) and error.response.status_code < 500:
                    raise
                if away_since is None:
                    away_since = time.monotonic()
                    logger.warning(
                        "Prefect's server does not answer. The retraining needs its lock from there, and waits."
                    )
                elif time.monotonic() - away_since > OUTAGE_SECONDS:
                    raise TrainingError(f"Prefect's server has not answered for {OUTAGE_SECONDS} seconds") from None
            if self._stop.wait(2):
                return False
        return True

    @_without_retries
    def _take_lease(self) -> bool:
        limit = f"rlcore-retrain-{short_hash(self._name)}"
        self._client.upsert_global_concurrency_limit_by_name(limit, 1)
        try:
            answer = self._client.increment_concurrency_slots_with_lease([limit], 1, "concurrency", _LEASE_SECONDS)
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.LOCKED:
                return False
            raise
        self._lease = UUID(answer.json()["lease_id"])
        return True

    @_without_retries
    def _renew(self) -> bool:
        try:
            return bool(self._lease and self._client.renew_concurrency_lease(self._lease, _LEASE_SECONDS))
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (httpx.codes.NOT_FOUND, httpx.codes.GONE):  # It has expired.
                return False
            raise

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(_LEASE_SECONDS / 4):
            with suppress(httpx.HTTPError):
                self._renew()

    @_without_retries
    def _release(self, released: threading.Event) -> None:
        released.set()
        with suppress(httpx.HTTPError):  # The lease then expires by itself.
            if self._lease:
                self._client.release_concurrency_slots_with_lease(self._lease)
