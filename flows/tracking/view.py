"""The columns and grouping of the MLflow run table that our links open. The format is internal to MLflow's UI."""

import json
from collections.abc import Iterable
from contextlib import suppress

from mlflow.entities import Run

from flows.tracking.links import VIEW_KEY
from flows.tracking.store import Store

GROUP_TAG = "group"
_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
_SCORE = "metrics.`score/return`"
_ALWAYS = (_SCORE, "metrics.`score/train_seconds`", "params.`training.seed`")
_MOST_COLUMNS = 12
_NOT_SHOWN = ("training.seed", "environment.path", "evaluation.every")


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


def show(store: Store, run: Run, others: Iterable[Run]) -> None:
    """Write the view of the run's experiment, and add the columns in which the run differs from `others`."""
    experiment_id = run.info.experiment_id
    before, known = store.client.get_experiment(experiment_id).tags.get(_TAG, "{}"), []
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
        store.client.set_experiment_tag(experiment_id, _TAG, text)
