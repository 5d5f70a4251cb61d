"""What makes a run readable in MLflow: its group, its name, its note, and the columns of the run table."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

from mlflow.entities import Run, RunTag

from flows.experiment import Experiment
from flows.experiment.groups import Group, group_of, saw_the_same_files, short_name
from flows.support.wording import escaped
from flows.tracking import fingerprints, lineage, views
from flows.tracking.metrics import SCORE_METRIC, valid_key
from flows.tracking.registry import LOG_SPLIT
from flows.tracking.runs import FLOW_RUN_URL_TAG
from flows.tracking.store import Store, store_lock
from flows.tracking.views import GROUP_TAG, LABEL_TAG
from rlcore.config.run import Split
from rlcore.datasets import Dataset
from rlcore.envs import Inspection
from rlcore.envs.fingerprint import combined

_MOST_METRICS = 8
_NOT_SHOWN = ("training.seed", "environment.path", "evaluation.every")
GROUP_DETAILS_TAG = "mlflow.rlcore.group"
"""A `Group` as JSON. The UI hides tags that begin with `mlflow.`."""
TRIAL_TAG = "trial"
_DIGEST_TAG = "mlflow.rlcore.group_digest"
_NOTE_TAG = "mlflow.note.content"
_LINK = "The flow run in Prefect"
_MOST_CHANGES = 25
_SCORE_NOTE = "`score/return` is the best policy's mean on the environment in the tag `split`."
_ESTIMATE_NOTE = "`estimate/return` is estimated from held-out episodes of the log, and missing if it is not reliable."
_ESTIMATE = "metrics.`estimate/return`", "metrics.`estimate/logged_return`", "metrics.`estimate/reliable`"


def label_run(
    store: Store,
    run_id: str,
    experiment: Experiment,
    splits: Mapping[Split, Inspection],
    dataset: Dataset | None = None,
) -> None:
    """Set the run's group, name, note and lineage, and keep a name or note that the user has edited.

    A run that is resumed with a larger budget, or on a changed environment, moves to another group.
    """
    own, logged = {split: each.fingerprint for split, each in splits.items()}, dataset.fingerprint if dataset else None
    client, group, seed = store.client, group_of(experiment, own, logged), experiment.training.seed
    key = group.key(group.digest)
    run = client.get_run(run_id)
    tags = run.data.tags
    if tags.get(_DIGEST_TAG) == key:
        return
    if dataset and experiment.dataset:
        lineage.log_dataset(store, run_id, experiment.dataset.path, dataset)
    if splits or logged:
        fingerprints.log(store, run_id, combined(filter(None, [*own.values(), logged])))
        lineage.log_data_files(store, run_id, splits)
        lineage.log_code(store, run_id, experiment, splits)
    changes = dict(list(group.changes.items())[:_MOST_CHANGES])
    others = f"tags.`{_DIGEST_TAG}` != '{key}' and attributes.run_id != '{run_id}'"

    def oldest(wanted: str) -> Run | None:
        found = client.search_runs([run.info.experiment_id], wanted, max_results=1, order_by=["start_time"])
        return found[0] if found else None

    with store_lock():
        if not views.is_labelled(store, run.info.experiment_id):
            views.relabel(store, run.info.experiment_id, client.search_runs([run.info.experiment_id]))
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
        label = views.label_of(namesake) if namesake and namesake.data.tags.get(GROUP_TAG) == name else None
        new[LABEL_TAG] = label or views.new_label(store, run.info.experiment_id, name)
        new["split"] = experiment.scoring_split if experiment.has_environment else LOG_SPLIT
        if GROUP_TAG not in tags or run.info.run_name == f"{tags[GROUP_TAG]} seed {seed}":
            new["mlflow.runName"] = f"{name} seed {seed}"
        if _NOTE_TAG not in tags:
            listed = ", ".join(f"{each} = {value}" for each, value in changes.items() if each != "agent.type")
            new[_NOTE_TAG] = (
                f"**{escaped(experiment.agent.type)}** on {escaped(group.environment)}, seed {seed}. "
                f"Changed from the preset: {escaped(listed) or 'nothing'}.\n\n"
                f"{_SCORE_NOTE if experiment.has_environment else _ESTIMATE_NOTE} "
                "Compare groups of seeds, not single runs."
            )
        client.log_batch(run_id, tags=[RunTag(*tag) for tag in new.items()])
        columns = [column for other in (oldest(others), sibling) if other for column in _differing(run, other)]
        views.extend(store, run.info.experiment_id, [*(_ESTIMATE if dataset else ()), *columns], [name])


def link_to_prefect(store: Store, run_id: str) -> None:
    """Begin the run's note with a link to the flow run that works on it."""
    tags = store.run_tags(run_id)
    note = re.sub(rf"^\[{_LINK}\]\(\S*\)\s*", "", tags.get(_NOTE_TAG, ""))
    store.client.set_tag(run_id, _NOTE_TAG, f"[{_LINK}]({tags[FLOW_RUN_URL_TAG]})\n\n{note}".strip())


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


def show_metrics(store: Store, experiment_id: str, experiment: Experiment, names: Iterable[str]) -> None:
    """Give the first few of a score's metrics a column in the run table. The declared ones come first."""
    keys = ["score/limits_met"] * experiment.has_limits + [valid_key(SCORE_METRIC + name) for name in names]
    if keys:
        with store_lock():
            views.extend(store, experiment_id, [f"metrics.`{key}`" for key in keys[:_MOST_METRICS]])
