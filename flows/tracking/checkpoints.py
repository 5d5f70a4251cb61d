"""A run's latest checkpoint, in the home and mirrored to the run's artifacts."""

import logging
import shutil
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from flows.tracking.store import Store
from rlcore.errors import CheckpointError

ARTIFACT = "checkpoint"
_MANIFEST = "checkpoint.json"
STEPS_TAG = "checkpoint_steps"
PRUNED_TAG = "checkpoint_pruned"
"""The steps of the checkpoint that was deleted, or `true` if they are not known."""

logger = logging.getLogger(__name__)


def delete_stored(store: Store, run_id: str, keeping: Collection[str] = ()) -> None:
    """Delete the files of a run's checkpoint from the store."""
    artifacts = get_artifact_repository(store.client.get_run(run_id).info.artifact_uri, store.uri)
    for old in artifacts.list_artifacts(ARTIFACT):
        if Path(old.path).name not in keeping:
            with suppress(Exception):  # A shared store may forbid deleting, which only wastes space.
                artifacts.delete_artifacts(old.path)


def _damage(folder: Path) -> CheckpointError | None:
    from rlcore.training.checkpoint import verify_checkpoint

    try:
        verify_checkpoint(folder)
    except CheckpointError as error:
        return error
    return None


class Checkpoints:
    """The manifest names the array file and is uploaded last, so the store always has a complete checkpoint."""

    def __init__(self, store: Store, run_id: str, run_folder: Path) -> None:
        self.folder = run_folder / "latest"
        self._staging = run_folder / "staging"
        self._store, self._run_id = store, run_id
        self._writing = threading.Lock()

    def exists(self) -> bool:
        """Whether the home has a checkpoint of this run."""
        return (self.folder / _MANIFEST).exists()

    def write(self, save: Callable[[Path], None]) -> None:
        with self._writing:
            save(self.folder)

    def upload(self, send_metrics: Callable[[], None]) -> None:
        """Replace the store's copy. Training may write the next checkpoint meanwhile.

        The metrics up to the checkpoint are sent first, as another machine that resumes from it would never log them.
        """
        self._clear_staging()
        with self._writing:
            for file in self.folder.iterdir():
                try:
                    (self._staging / file.name).hardlink_to(file)
                except OSError:
                    shutil.copy(file, self._staging)
        send_metrics()
        client = self._store.client
        names = sorted((file.name for file in self._staging.iterdir()), key=lambda name: name == _MANIFEST)
        for name in names:
            client.log_artifact(self._run_id, str(self._staging / name), ARTIFACT)
        shutil.rmtree(self._staging)
        delete_stored(self._store, self._run_id, keeping=names)

    def newest_intact(self, home_is_newer: bool) -> Path | None:
        """The home's checkpoint folder, after fetching the store's copy if that is newer or the home's is damaged.

        None if there is no checkpoint. Raises CheckpointError if every copy is damaged.
        """
        local = _damage(self.folder) if self.exists() else None
        if home_is_newer and self.exists() and not local:
            return self.folder
        stored = None
        if self._store.has_artifact(self._run_id, f"{ARTIFACT}/{_MANIFEST}"):
            self._clear_staging()
            fetched = Path(self._store.client.download_artifacts(self._run_id, ARTIFACT, str(self._staging)))
            if not (stored := _damage(fetched)):
                if local:
                    logger.warning("%s The run goes on from the copy in MLflow's store, which is sound.", local)
                shutil.rmtree(self.folder, ignore_errors=True)
                return fetched.rename(self.folder)
        if stored and self.exists() and not local:
            logger.warning("The checkpoint in MLflow's store is damaged. The run goes on from this home's copy.")
        elif error := local or stored:
            raise error
        return self.folder if self.exists() else None

    def _clear_staging(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()
