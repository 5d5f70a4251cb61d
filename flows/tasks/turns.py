"""Lets one retraining run at a time for each name."""

import hashlib
import logging
import os
import threading
from contextlib import ExitStack

from filelock import FileLock, Timeout
from prefect import get_client
from prefect.concurrency.sync import concurrency

from flows.services.leases import OWN_SERVER
from flows.support.home import home_folder

_LEASE_SECONDS = 60

logger = logging.getLogger(__name__)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _take(stack: ExitStack, key: str) -> bool:
    try:
        stack.enter_context(FileLock(home_folder("locks") / f"retrain-{key}.lock", blocking=False))
    except Timeout:
        return False
    return True


def take_turn(stack: ExitStack, name: str, request: str | None, stop: threading.Event) -> bool:
    """Hold the name's turn for as long as `stack` is open. False after `stop`, or if the same `request` waits.

    A file lock decides in one home, and is free the moment its process dies. A team's server has a concurrency limit
    too, for other machines, which is free a minute later.
    """
    if not _take(stack, _digest(name)):
        with ExitStack() as waiting:
            if request and not _take(waiting, _digest(name, request)):
                return False
            logger.warning("Another retraining of %s is running. This one waits for it.", name)
            while not _take(stack, _digest(name)):
                if stop.wait(0.5):
                    return False
    if not os.environ.get(OWN_SERVER):
        limit = f"rlcore-retrain-{_digest(name)}"
        with get_client(sync_client=True) as client:
            client.upsert_global_concurrency_limit_by_name(limit, 1)
        while True:
            try:
                stack.enter_context(concurrency(limit, strict=True, timeout_seconds=5, lease_duration=_LEASE_SECONDS))
                break
            except TimeoutError:
                if stop.is_set():
                    return False
    return True
