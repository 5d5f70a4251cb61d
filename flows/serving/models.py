"""The version that is served, and the thread that follows its alias."""

import logging
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flows.tracking.model import download_model
from flows.tracking.registry import resolve_model
from flows.tracking.store import Store
from rlcore.errors import InputError
from rlcore.policy import Policy

POLL_SECONDS = 1.0
_RETRY_SECONDS = 5.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    uri: str
    version: str
    """Its number, or the URI of a model that is not registered."""
    policy: Policy
    row_bytes: int
    """About the most that one row takes as JSON."""
    folder: Path
    scratch: tempfile.TemporaryDirectory[str]
    """It deletes the folder once no request has this version any more."""


def load(uri: str) -> Loaded:
    """Raises InputError unless the model loads and acts."""
    scratch = tempfile.TemporaryDirectory(prefix="rlcore-serve-")
    folder = download_model(uri, Path(scratch.name)).policy
    policy = Policy.load(folder)
    results = [*policy.params.values(), *policy.predict(policy.example()).values()]
    if not all(np.isfinite(array).all() for array in results):
        raise InputError(f"the weights or the actions of {uri} are not finite")
    row_bytes = sum(x.size * (28 if x.dtype.kind == "f" else 8) for x in policy.example().values())
    number = uri.rpartition("/")[2]
    return Loaded(uri, number if number.isdigit() else uri, policy, row_bytes, folder, scratch)


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")


class Follower:
    """`current` is replaced in one step, so a request that has read it is answered by one version."""

    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model = store, model
        self.current = load(resolve_model(store, model))

    def start(self) -> None:
        threading.Thread(target=self._follow, name="alias-follower", daemon=True).start()

    def _follow(self) -> None:
        problem = None
        while True:
            time.sleep(_RETRY_SECONDS if problem else POLL_SECONDS)
            uri = None
            try:
                if (uri := resolve_model(self._store, self._model)) != self.current.uri:
                    self.current = load(uri)
                    logger.warning("%s: now serving %s.", _now(), uri)
                problem = None
            except Exception as error:
                if problem != (type(error), uri):  # The text may name another temporary folder each time.
                    logger.warning("%s: still serving %s, after this error: %s", _now(), self.current.uri, error)
                problem = type(error), uri
