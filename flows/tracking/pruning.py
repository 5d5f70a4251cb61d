"""Deletes the checkpoints of an experiment's older runs. Models, and the state for warm starts in them, stay."""

import math
import shutil
from contextlib import suppress

from filelock import FileLock, Timeout
from mlflow.entities import Run

from flows.support.home import home_folder
from flows.tracking import decisions
from flows.tracking.checkpoints import PRUNED_TAG, STEPS_TAG, delete_stored
from flows.tracking.provenance import is_own
from flows.tracking.registry import champion_of, model_name, versions
from flows.tracking.runs import stored_experiment
from flows.tracking.store import Store, if_exists
from flows.tracking.views import GROUP_TAG
from rlcore.errors import InputError

_KEEP_TAG = "mlflow.rlcore.keep_checkpoints"


def needed_versions(store: Store, name: str) -> set[int]:
    """Every version that has an alias, or that a rollback can reach."""
    if (registered := if_exists(lambda: store.client.get_registered_model(name))) is None:
        return set()
    numbers = set(decisions.lineage(decisions.history(store, name), champion_of(store, name)))
    return numbers | {int(number) for number in registered.aliases.values()}


def prune(store: Store, name: str, spared: int) -> None:
    """Delete a finished run's checkpoint once its `keep_checkpoints` runs have finished after it.

    The latest `spared` runs keep their checkpoints, and so does every unfinished run, which needs it to resume.
    """
    client, numbers = store.client, needed_versions(store, model_name(name))
    needed = {each.run_id for each in versions(store, model_name(name)) if int(each.version) in numbers}
    wanted = f"attributes.status = 'FINISHED' and tags.{GROUP_TAG} != ''"
    runs = client.search_runs([store.experiment_id(name)], wanted, order_by=["end_time DESC"])
    for later, run in enumerate(filter(is_own, runs)):
        if later >= spared and STEPS_TAG in run.data.tags and run.info.run_id not in needed:
            with suppress(InputError):  # Its files belong to another home.
                store.require_writable(run)
                if later >= _keep_checkpoints(store, run):
                    drop_checkpoint(store, run.info.run_id)


def _keep_checkpoints(store: Store, run: Run) -> float:
    """The run's own setting. Its experiment file is slow to read, so that is done once."""
    if (keep := run.data.tags.get(_KEEP_TAG)) is None:
        setting = stored_experiment(store, run.info.run_id).tracking.keep_checkpoints
        store.client.set_tag(run.info.run_id, _KEEP_TAG, keep := str(math.inf if setting is None else setting))
    return float(keep)


def drop_checkpoint(store: Store, run_id: str) -> bool:
    """Delete the run's checkpoint from the home and the store. Returns False instead if the run is in use."""
    folder = home_folder("checkpoints", run_id)
    with suppress(Timeout), FileLock(folder / "run.lock", blocking=False):
        store.client.set_tag(run_id, PRUNED_TAG, store.run_tags(run_id).get(STEPS_TAG, "true"))
        delete_stored(store, run_id)
        shutil.rmtree(folder, ignore_errors=True)
        if_exists(lambda: store.client.delete_tag(run_id, STEPS_TAG))
        return True
    return False
