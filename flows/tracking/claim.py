"""Lets one process at a time write to a run.

Within one home, a file lock does that. Between homes, the holder writes its home's token and the time to a tag of the
run every few seconds, as a heartbeat, and stops as soon as it reads another home's token there.
"""

import time
import uuid

from filelock import FileLock, Timeout
from mlflow.entities import Run

from flows.support.home import home_folder
from flows.tracking.store import Store
from rlcore.errors import InputError, TrainingError
from rlcore.home import write_private

HOLDER_TAG = "rlcore.holder"
_SILENT_SECONDS = 60


class Claim:
    """The right to write to a run and to its folder in the home."""

    def __init__(self, store: Store, run_id: str, take_over: bool = False) -> None:
        """Raises InputError if the run is in use. Other homes see the claim only after `publish`.

        `take_over` is for a caller who knows that the current holder has died or is exiting.
        """
        self._store, self._run_id = store, run_id
        self.folder = home_folder("checkpoints", run_id)
        self._lock = FileLock(self.folder / "run.lock", thread_local=False)
        try:
            self._lock.acquire(timeout=_SILENT_SECONDS if take_over else 2)  # Pruning may hold it briefly.
        except Timeout:
            raise InputError(f"run {run_id} is being trained by another process") from None
        try:
            token = self.folder / "token"
            if not token.exists():
                write_private(token, uuid.uuid4().hex)
            self._token = token.read_text()
            run = store.client.get_run(run_id)
            store.require_writable(run)
            self._previous, seen = holder(run)
            is_live = run.info.status == "RUNNING" and time.time() - seen < _SILENT_SECONDS
            if is_live and not (self.was_here or take_over):
                raise InputError(
                    f"run {run_id} is being trained by another process, on another machine or home. "
                    f"If that has died, the run is free after {_SILENT_SECONDS} seconds."
                )
        except BaseException:
            self.release()
            raise

    @property
    def was_here(self) -> bool:
        """Whether this home held the run last, so that its folder is at least as new as the store."""
        return self._previous == self._token

    def publish(self) -> None:
        """Write the heartbeat. Raises TrainingError if another home has taken the run meanwhile."""
        token, _ = holder(self._store.client.get_run(self._run_id))
        if token not in (self._previous, self._token):
            raise TrainingError(f"another process has taken over run {self._run_id}")
        self._store.client.set_tag(self._run_id, HOLDER_TAG, f"{self._token} {time.time():.0f}")
        self._previous = self._token

    def release(self) -> None:
        self._lock.release()


def holder(run: Run) -> tuple[str, float]:
    """The token of the home that holds the run, and the time of its latest heartbeat."""
    token, _, seen = run.data.tags.get(HOLDER_TAG, " 0").partition(" ")
    return token, float(seen)
