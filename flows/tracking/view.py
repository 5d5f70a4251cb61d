"""The arrangement of MLflow's table of runs that our links open. Its format is internal to MLflow's UI."""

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
_UNTELLING = ("training.seed", "environment.path", "evaluation.every")


def differing(run: Run, other: Run) -> list[str]:
    """The columns that tell two runs apart. Of two algorithms, the type says enough."""
    own, theirs = run.data.params, other.data.params
    keys = {key for key in own.keys() | theirs.keys() if own.get(key) != theirs.get(key) and key not in _UNTELLING}
    if "agent.type" in keys:
        keys = {key for key in keys if not key.startswith("agent.")} | {"agent.type"}
    # Where a schedule meets a number, its first value stands for it.
    keys = {key for key in keys if key.rpartition(".")[0] not in keys or key.endswith(".initial")}
    columns = [f"params.`{key}`" for key in sorted(keys)]
    same_budget = run.data.tags.get("training.steps") == other.data.tags.get("training.steps")
    return columns if same_budget else [*columns, "tags.`training.steps`"]


def show(store: Store, experiment_id: str, columns: Iterable[Iterable[str]]) -> None:
    """Write the view, with these columns beside those that it has."""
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
