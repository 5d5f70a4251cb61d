"""A search's own MLflow run. Its tags are the only record of the trials, so any machine can go on with it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flows.experiment import Experiment
from flows.tracking.runs import KIND_TAG, TrackedRun
from flows.tracking.store import Store, patiently, store_lock
from rlcore.errors import InputError

_DIGEST_TAG = "mlflow.rlcore.search"
_TRIAL_TAG = "mlflow.rlcore.trial."


@contextmanager
def holding(
    store: Store, experiment: Experiment, digest: str, new: bool, tags: Mapping[str, str]
) -> Iterator[TrackedRun]:
    """The latest search with this digest, or a new one. The block ends it, unless it raises."""
    client = store.client
    with store_lock():
        experiment_id = store.experiment_id(experiment.name)
        found = [] if new else client.search_runs([experiment_id], f"tags.`{_DIGEST_TAG}` = '{digest}'", max_results=1)
        marks = {KIND_TAG: "search", _DIGEST_TAG: digest}
        run_id = (found[0] if found else client.create_run(experiment_id, None, marks, "search")).info.run_id
    try:
        run = TrackedRun(store, run_id)
    except InputError as error:
        raise InputError(f"this search is going on already: {error}") from None
    try:
        run.start(experiment, tags)
        try:
            yield run
        except BaseException as error:
            run.end("FAILED", str(error)) if isinstance(error, Exception) else run.end("KILLED")
            if isinstance(error, InputError) and not found:  # Bad input leaves no run.
                client.delete_run(run_id)
            raise
    finally:
        run.release()


def read_trials(run: TrackedRun) -> list[dict[str, Any]]:
    tags = run.store.client.get_run(run.id).data.tags
    return [json.loads(tags[key]) for key in sorted(tags) if key.startswith(_TRIAL_TAG)]


def write_trial(run: TrackedRun, trial: Mapping[str, Any]) -> None:
    """It is stored when this returns."""
    patiently(lambda: run.store.client.set_tag(run.id, f"{_TRIAL_TAG}{trial['number']:05d}", json.dumps(trial)))
