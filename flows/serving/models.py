"""Loads the model version to serve, and loads another when its alias moves."""

import logging
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flows.analysis.drift import Ranges, ranges_of
from flows.tracking.model import download_model
from flows.tracking.registry import resolve_model
from flows.tracking.store import Store
from rlcore.datasets.served import Layout
from rlcore.errors import InputError
from rlcore.policy import Policy

POLL_SECONDS = 1.0
_RETRY_SECONDS = 5.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    uri: str
    version: str
    """The version number, or the URI of a model that is not registered."""
    policy: Policy
    ranges: Ranges
    layout: Layout
    row_bytes: int
    """Roughly the largest size of one observation as JSON."""
    folder: Path
    scratch: tempfile.TemporaryDirectory[str]
    """Holds `folder`, and deletes it when the last request that uses this version has ended."""

    @property
    def number(self) -> int | None:
        return int(self.version) if self.version.isdigit() else None


def load(uri: str) -> LoadedModel:
    """Raises InputError unless the model loads and acts."""
    scratch = tempfile.TemporaryDirectory(prefix="rlcore-serve-")
    files = download_model(uri, Path(scratch.name))
    policy = Policy.load(files.policy)
    results = [*policy.params.values(), *policy.predict(policy.example()).values()]
    if not all(np.isfinite(array).all() for array in results):
        raise InputError(f"the weights or the actions of {uri} are not finite")
    row_bytes = sum(x.size * (28 if x.dtype.kind == "f" else 8) for x in policy.example().values())
    name, _, number = uri.removeprefix("models:/").rpartition("/")
    ranges, layout = ranges_of(policy, files.inputs()), Layout(name, policy.interface)
    return LoadedModel(
        uri, number if number.isdigit() else uri, policy, ranges, layout, row_bytes, files.policy, scratch
    )


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")


class AliasFollower:
    """Polls the registry in a thread. `current` is replaced atomically, so each request sees a single version."""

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
                if problem != (type(error), uri):  # Log it once. Its text may differ, by a temporary path.
                    logger.warning("%s: still serving %s, after this error: %s", _now(), self.current.uri, error)
                problem = type(error), uri
