"""What makes a run readable in MLflow: its group, its name, its note, and the columns of the run table."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

from mlflow.entities import Run, RunTag

from flows.experiment import Experiment
from flows.experiment.groups import Group, group_of, saw_the_same_files, short_name
from flows.support.wording import escaped
from flows.tracking import fingerprints
from flows.tracking.links import VIEW_KEY
from flows.tracking.store import Store, store_lock
from rlcore.envs.fingerprint import Fingerprint

GROUP_TAG = "group"
_VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
_SCORE = "metrics.`score/return`"
_ALWAYS = (_SCORE, "metrics.`score/train_seconds`", "params.`training.seed`")
_MOST_COLUMNS = 12
_NOT_SHOWN = ("training.seed", "environment.path", "evaluation.every")
GROUP_DETAILS_TAG = "mlflow.rlcore.group"
"""A `Group` as JSON. The UI hides tags that begin with `mlflow.`."""
TRIAL_TAG = "trial"
_DIGEST_TAG = "mlflow.rlcore.group_digest"
_NOTE_TAG = "mlflow.note.content"
_MOST_CHANGES = 25


def label_run(store: Store, run_id: str, experiment: Experiment, fingerprint: Fingerprint | None) -> None:
    """Set the run's group, name and note, and keep a name or note that the user has edited.

    A run that is resumed with a larger budget, or on a changed environment, moves to another group.
    """
    client, group, seed = store.client, group_of(experiment, fingerprint), experiment.training.seed
    key = group.key(group.digest)
    run = client.get_run(run_id)
    tags = run.data.tags
    if tags.get(_DIGEST_TAG) == key:
        return
    if fingerprint:
        fingerprints.log(store, run_id, fingerprint)
    changes = dict(list(group.changes.items())[:_MOST_CHANGES])
    others = f"tags.`{_DIGEST_TAG}` != '{key}' and attributes.run_id != '{run_id}'"

    def oldest(wanted: str) -> Run | None:
        found = client.search_runs([run.info.experiment_id], wanted, max_results=1, order_by=["start_time"])
        return found[0] if found else None

    with store_lock():
        sibling = oldest(f"{others} and params.`agent.type` LIKE '{_pattern(experiment.agent.type)}'")
        first = Group(**json.loads(sibling.data.tags[GROUP_DETAILS_TAG])) if sibling else None
        name = tags.get(TRIAL_TAG) or short_name(replace(group, changes=changes), first)
        namesake = oldest(f"tags.`{_DIGEST_TAG}` = '{key}'")
        if not namesake and (unknown := oldest(f"tags.`{_DIGEST_TAG}` = '{group.digest}'")):
            namesake = unknown if saw_the_same_files(unknown.info.start_time, group.modified) else None
        if namesake:
            name = name if TRIAL_TAG in tags else namesake.data.tags.get(GROUP_TAG, name)
        elif oldest(f"{others} and tags.{GROUP_TAG} LIKE '{_pattern(name)}'"):
            name = f"{name} #{key[:4]}"
        details = json.dumps(asdict(group) | {"name": name, "changes": changes}, ensure_ascii=False)
        new = {GROUP_TAG: name, GROUP_DETAILS_TAG: details, _DIGEST_TAG: key}
        if GROUP_TAG not in tags or run.info.run_name == f"{tags[GROUP_TAG]} seed {seed}":
            new["mlflow.runName"] = f"{name} seed {seed}"
        if _NOTE_TAG not in tags:
            listed = ", ".join(f"{each} = {value}" for each, value in changes.items() if each != "agent.type")
            new[_NOTE_TAG] = (
                f"**{escaped(experiment.agent.type)}** on {escaped(group.environment)}, seed {seed}. "
                f"Changed from the preset: {escaped(listed) or 'nothing'}.\n\n"
                "`score/return` is the best policy's mean on fresh episodes. Compare groups of seeds, not single runs."
            )
        client.log_batch(run_id, tags=[RunTag(*tag) for tag in new.items()])
        _write_view(store, run, [each for each in (oldest(others), sibling) if each])


def _pattern(value: str) -> str:
    """A LIKE pattern for `value`. MLflow's filters have no escapes, so special characters become the wildcard `_`."""
    return "".join(letter if letter.isalnum() or letter in " =.,-+[]" else "_" for letter in value)


def _differing(run: Run, other: Run) -> list[str]:
    """The columns in which two runs differ. For two algorithms, `agent.type` stands for all agent settings."""
    own, theirs = run.data.params, other.data.params
    keys = {key for key in own.keys() | theirs.keys() if own.get(key) != theirs.get(key) and key not in _NOT_SHOWN}
    if "agent.type" in keys:
        keys = {key for key in keys if not key.startswith("agent.")} | {"agent.type"}
    # If one run has a schedule and the other a number, show the schedule's initial value only.
    keys = {key for key in keys if key.rpartition(".")[0] not in keys or key.endswith(".initial")}
    columns = [f"params.`{key}`" for key in sorted(keys)]
    same_budget = run.data.tags.get("training.steps") == other.data.tags.get("training.steps")
    return columns if same_budget else [*columns, "tags.`training.steps`"]


def _write_view(store: Store, run: Run, others: Iterable[Run]) -> None:
    """Add the columns in which the run differs from `others` to the saved view, whose format is internal to MLflow."""
    experiment_id = run.info.experiment_id
    before, known = store.client.get_experiment(experiment_id).tags.get(_VIEW_TAG, "{}"), []
    with suppress(ValueError, KeyError, TypeError):
        known = list(json.loads(before)["selectedColumns"])
    selected = dict.fromkeys([*_ALWAYS, *known, *(column for other in others for column in _differing(run, other))])
    state = {
        "selectedColumns": list(selected)[:_MOST_COLUMNS],
        "searchFilter": f"tags.{GROUP_TAG} != ''",
        "orderByKey": _SCORE,
        "orderByAsc": False,
        "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": GROUP_TAG}]},
    }
    if (text := json.dumps(state)) != before:
        store.client.set_experiment_tag(experiment_id, _VIEW_TAG, text)
