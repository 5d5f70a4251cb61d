"""A search's own MLflow run. Its tags are the only record of the trials, so any machine can continue the search."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from mlflow.entities import Run

from flows.experiment import Experiment
from flows.experiment.groups import saw_the_same_files
from flows.tracking import fingerprints
from flows.tracking.provenance import owner_tags
from flows.tracking.runs import KIND_TAG, TrackedRun
from flows.tracking.store import Store, retry_through_outage, store_lock
from rlcore.envs.fingerprint import Fingerprint
from rlcore.errors import InputError

_DIGEST_TAG = "mlflow.rlcore.search"
_TRIAL_TAG = "mlflow.rlcore.trial."

logger = logging.getLogger(__name__)


@contextmanager
def open_search(
    store: Store, experiment: Experiment, digest: str, fingerprint: Fingerprint, new: bool, tags: Mapping[str, str]
) -> Iterator[TrackedRun]:
    """Lock the latest search with this digest and fingerprint, or a new one. The caller ends it, except on errors."""
    client = store.client
    with store_lock():
        experiment_id = store.experiment_id(experiment.name)
        earlier = [] if new else client.search_runs([experiment_id], f"tags.`{_DIGEST_TAG}` = '{digest}'")
        found = [each for each in earlier if _has_fingerprint(each, fingerprint)]
        search_tags = {KIND_TAG: "search", _DIGEST_TAG: digest, **owner_tags()}
        run_id = (found[0] if found else client.create_run(experiment_id, None, search_tags, "search")).info.run_id
        store.require_writable(client.get_run(run_id))
        fingerprints.log(store, run_id, fingerprint)
    if earlier and not found:
        before = fingerprints.of_run(store, earlier[0].info.run_id)
        changes = fingerprint.changes_since(before) if before else "its files are newer"
        logger.warning("This is a new search, as the environment is not what it was in the last one: %s.", changes)
    try:
        run = TrackedRun(store, run_id)
    except InputError as error:
        raise InputError(f"this search is going on already: {error}") from None
    with ExitStack() as stack:
        stack.callback(run.release)
        run.start(experiment, tags)
        try:
            yield run
        except BaseException as error:
            run.end_after(error)
            if isinstance(error, InputError) and not found:  # Bad input leaves no run.
                client.delete_run(run_id)
            raise


def _has_fingerprint(search: Run, fingerprint: Fingerprint) -> bool:
    if known := search.data.tags.get(fingerprints.TAG):
        return bool(known == fingerprint.digest)
    return saw_the_same_files(search.info.start_time, fingerprint.modified)


def read_trials(run: TrackedRun) -> list[dict[str, Any]]:
    tags = run.store.run_tags(run.id)
    return [json.loads(tags[key]) for key in sorted(tags) if key.startswith(_TRIAL_TAG)]


def write_trial(run: TrackedRun, trial: Mapping[str, Any]) -> None:
    """Store the trial before returning, waiting through an outage if need be."""
    key = f"{_TRIAL_TAG}{trial['number']:05d}"
    retry_through_outage(lambda: run.store.client.set_tag(run.id, key, json.dumps(trial)))
