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


def differing(run: Run, other: Run) -> list[str]:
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


def show(store: Store, experiment_id: str, columns: Iterable[Iterable[str]]) -> None:
    """Write the view, adding these columns to those that it has."""
    before, known = store.client.get_experiment(experiment_id).tags.get(_TAG, "{}"), []
    with suppress(ValueError, KeyError, TypeError):
        known = list(json.loads(before)["selectedColumns"])
    selected = dict.fromkeys([*_ALWAYS, *known, *(column for part in columns for column in part)])
    state = {
        "selectedColumns": list(selected)[:_MOST_COLUMNS],
        "searchFilter": f"tags.{GROUP_TAG} != ''",
        "orderByKey": _SCORE,
        "orderByAsc": False,
        "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": GROUP_TAG}]},
    }
    if (text := json.dumps(state)) != before:
        store.client.set_experiment_tag(experiment_id, _TAG, text)
