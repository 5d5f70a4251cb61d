"""Ends MLflow runs whose process has died, which would otherwise show as running for ever."""

import time

from filelock import FileLock, Timeout
from mlflow import MlflowException

from flows.support import pid_files
from flows.support.home import home_folder
from flows.tracking.claim import HOLDER_TAG, holder
from flows.tracking.provenance import is_own
from flows.tracking.runs import REQUEST_TAG, is_resumable
from flows.tracking.store import Store, if_exists, status_of

_FORBIDDEN = 403


def _close(store: Store, run_id: str, why: str) -> None:
    store.client.set_tag(run_id, "error", why)
    store.client.set_terminated(run_id, "KILLED")


def close_abandoned(store: Store) -> None:
    """End the runs whose process was started from this home and has died."""
    for pid_file in pid_files.read_all("mlflow"):
        if pid_file.process.is_alive():
            continue
        folder = home_folder("checkpoints", pid_file.run_id)
        try:
            with FileLock(folder / "run.lock", blocking=False):
                run, token = if_exists(lambda: store.client.get_run(pid_file.run_id)), folder / "token"  # noqa: B023
                is_live = run and run.info.status == "RUNNING" and run.info.lifecycle_stage == "active"
                if run and is_live and holder(run)[0] in ("", token.read_text() if token.exists() else ""):
                    _close(store, pid_file.run_id, "Its process ended unexpectedly.")
                    if not (holder(run)[0] or REQUEST_TAG in run.data.tags or is_resumable(store, pid_file.run_id)):
                        store.client.delete_run(pid_file.run_id)  # It died before it had stored its settings.
                if run or pid_file.owner == store.digest:  # Otherwise the run belongs to another store.
                    pid_file.remove()
        except Timeout:  # It is being resumed.
            pass
        except MlflowException as error:
            if status_of(error) != _FORBIDDEN:
                raise


def close_silent(store: Store, seconds: float) -> None:
    """End this user's runs whose process, on any machine, has sent no heartbeat for `seconds`."""
    here = {pid_file.run_id for pid_file in pid_files.read_all("mlflow")}
    for run in store.search_all_experiments(f"attributes.status = 'RUNNING' and tags.`{HOLDER_TAG}` != ''"):
        if is_own(run) and run.info.run_id not in here and time.time() - holder(run)[1] > seconds:
            try:
                _close(store, run.info.run_id, f"Nothing was heard from its process for {seconds:.0f} seconds.")
            except MlflowException as error:
                if status_of(error) != _FORBIDDEN:  # Two people can have one user name, on two machines.
                    raise
