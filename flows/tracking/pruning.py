"""Deletes the checkpoints of an experiment's older runs. Models, and the state for warm starts in them, stay."""

import shutil
from contextlib import suppress

from filelock import FileLock, Timeout

from flows.support.home import home_folder
from flows.tracking import decisions
from flows.tracking.checkpoints import PRUNED_TAG, STEPS_TAG, delete_stored
from flows.tracking.labels import GROUP_TAG
from flows.tracking.provenance import is_own
from flows.tracking.registry import champion_of, model_name, versions
from flows.tracking.runs import stored_experiment
from flows.tracking.store import Store, if_exists
from rlcore.errors import InputError


def _needed(store: Store, name: str) -> set[str]:
    """The runs of every version that has an alias, or that a rollback can reach."""
    if (registered := if_exists(lambda: store.client.get_registered_model(name))) is None:
        return set()
    numbers = set(decisions.lineage(decisions.history(store, name), champion_of(store, name)))
    numbers |= {int(number) for number in registered.aliases.values()}
    return {str(version.run_id) for version in versions(store, name) if int(version.version) in numbers}


def prune(store: Store, name: str, spared: int) -> None:
    """Delete a finished run's checkpoint once its `keep_checkpoints` runs have finished after it.

    The latest `spared` runs keep their checkpoints, and so does every unfinished run, which needs it to resume.
    """
    client, needed = store.client, _needed(store, model_name(name))
    wanted = f"attributes.status = 'FINISHED' and tags.{GROUP_TAG} != ''"
    runs = client.search_runs([store.experiment_id(name)], wanted, order_by=["end_time DESC"])
    for later, run in enumerate(filter(is_own, runs)):
        if later >= spared and STEPS_TAG in run.data.tags and run.info.run_id not in needed:
            with suppress(InputError):  # Its files belong to another home.
                store.require_writable(run)
                keep = stored_experiment(store, run.info.run_id).tracking.keep_checkpoints
                if keep is not None and later >= keep:
                    drop_checkpoint(store, run.info.run_id)


def drop_checkpoint(store: Store, run_id: str) -> None:
    """Delete the run's checkpoint from the home and the store, unless the run is in use."""
    folder = home_folder("checkpoints", run_id)
    with suppress(Timeout), FileLock(folder / "run.lock", blocking=False):
        store.client.set_tag(run_id, PRUNED_TAG, "true")
        delete_stored(store, run_id)
        shutil.rmtree(folder, ignore_errors=True)
        if_exists(lambda: store.client.delete_tag(run_id, STEPS_TAG))
