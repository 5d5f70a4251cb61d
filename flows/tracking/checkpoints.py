"""A run's latest checkpoint, in the home and mirrored to the run's artifacts."""

import shutil
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from flows.tracking.store import Store

_ARTIFACT = "checkpoint"
_MANIFEST = "checkpoint.json"
STEPS_TAG = "checkpoint_steps"
PRUNED_TAG = "checkpoint_pruned"


def delete_stored(store: Store, run_id: str, keeping: Collection[str] = ()) -> None:
    """Delete the files of a run's checkpoint from the store."""
    artifacts = get_artifact_repository(store.client.get_run(run_id).info.artifact_uri, store.uri)
    for old in artifacts.list_artifacts(_ARTIFACT):
        if Path(old.path).name not in keeping:
            with suppress(Exception):  # A team's store may forbid deleting, which costs only space.
                artifacts.delete_artifacts(old.path)


class Checkpoints:
    """The manifest names the array file. It travels last, so the store always has a whole checkpoint."""

    def __init__(self, store: Store, run_id: str, run_folder: Path) -> None:
        self.folder = run_folder / "latest"
        self._staging = run_folder / "staging"
        self._store, self._run_id = store, run_id
        self._writing = threading.Lock()

    def exists(self) -> bool:
        """Whether the home has one."""
        return (self.folder / _MANIFEST).exists()

    def write(self, save: Callable[[Path], None]) -> None:
        with self._writing:
            save(self.folder)

    def upload(self, send_metrics: Callable[[], None]) -> None:
        """Replace the store's copy. Training may write the next checkpoint meanwhile.

        The metrics up to it go first. Another machine that resumes from it would never log them.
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
            client.log_artifact(self._run_id, str(self._staging / name), _ARTIFACT)
        shutil.rmtree(self._staging)
        delete_stored(self._store, self._run_id, keeping=names)

    def download(self) -> None:
        """Replace the home's copy with the store's, if the store has one."""
        stored = self._store.client.list_artifacts(self._run_id, _ARTIFACT)
        if any(Path(file.path).name == _MANIFEST for file in stored):
            self._clear_staging()
            fetched = Path(self._store.client.download_artifacts(self._run_id, _ARTIFACT, str(self._staging)))
            shutil.rmtree(self.folder, ignore_errors=True)
            fetched.rename(self.folder)

    def _clear_staging(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()
