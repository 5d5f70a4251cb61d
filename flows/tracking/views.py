"""An experiment's saved view in MLflow's UI: its columns, and its groups with their colours.

The format of the view is internal to MLflow, so a test opens it in a browser.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count, product

from mlflow import MlflowException
from mlflow.entities import Run

from flows.tracking.links import VIEW_KEY
from flows.tracking.store import Store

GROUP_TAG = "group"
LABEL_TAG = "rlcore.group"
"""The view groups by this copy of `group`. MLflow takes a group's colour from a checksum of its label, and no setting
overrides that. So the copy ends in invisible characters that give the wanted colour."""
_INVISIBLE = "\u200b\u200c\u2060"
_COLORS, _PALETTE_SIZE = (26, 15, 19, 1, 3, 9, 8, 28, 24, 13), 29
"""Places in MLflow's palette: blue, orange, green, red, purple, black, yellow, light blue, pink and brown."""
_VIEW_TAG, _COUNT_TAG = f"mlflow.sharedViewState.{VIEW_KEY}", "mlflow.rlcore.colors_used"
_NAME, _SCORE = "attributes.`Run Name`", "metrics.`score/return`"
_CREATED = "runDateAndNestInfo"
_ALWAYS = _SCORE, "metrics.`score/train_seconds`", "params.`training.seed`"
_MOST_COLUMNS = 20
_LETTER_PIXELS, _NAME_PIXELS = 6, 190
"""The name's column also holds icons, the word Group and the number of runs."""


def _color_of(label: str) -> int:
    """MLflow's choice: Fletcher's checksum of the UTF-16 code units of the group's id."""
    low = high = 0
    for unit in memoryview(f"tag.{LABEL_TAG}.{label}".encode("utf-16-le", "replace")).cast("H"):
        low = (low + unit) % 255
        high = (high + low) % 255
    return (low | high << 8) % _PALETTE_SIZE


def new_label(store: Store, experiment_id: str, group: str) -> str:
    """A label in the experiment's next colour. The caller holds the store's lock."""
    used = int(store.client.get_experiment(experiment_id).tags.get(_COUNT_TAG, 0))
    store.client.set_experiment_tag(experiment_id, _COUNT_TAG, used + 1)
    labels = (group + "".join(ending) for length in count() for ending in product(_INVISIBLE, repeat=length))
    return next(label for label in labels if _color_of(label) == _COLORS[used % len(_COLORS)])


def label_of(run: Run) -> str | None:
    """None if the run has no label yet, or if the user has renamed its group."""
    label = run.data.tags.get(LABEL_TAG)
    return label if label and label.rstrip(_INVISIBLE) == run.data.tags.get(GROUP_TAG) else None


def relabel(store: Store, experiment_id: str, runs: Sequence[Run]) -> None:
    """Give each of these runs its group's label, as far as this user may. The caller holds the store's lock."""
    own = [run for run in runs if GROUP_TAG in run.data.tags]
    labels = {run.data.tags[GROUP_TAG]: label for run in own if (label := label_of(run))}
    for run in own:
        with suppress(MlflowException):
            if (group := run.data.tags[GROUP_TAG]) not in labels:
                labels[group] = new_label(store, experiment_id, group)
            if run.data.tags.get(LABEL_TAG) != labels[group]:
                store.client.set_tag(run.info.run_id, LABEL_TAG, labels[group])
    with suppress(MlflowException):
        extend(store, experiment_id, groups=labels)


def is_labelled(store: Store, experiment_id: str) -> bool:
    """False for a new experiment, and for one whose runs were all stored without labels."""
    return _COUNT_TAG in store.client.get_experiment(experiment_id).tags


def extend(store: Store, experiment_id: str, columns: Iterable[str] = (), groups: Iterable[str] = ()) -> None:
    """Add columns to the view, and make room for these groups' names. The caller holds the store's lock."""
    before, known, width = store.client.get_experiment(experiment_id).tags.get(_VIEW_TAG, "{}"), [], _NAME_PIXELS
    with suppress(ValueError, KeyError, TypeError):
        known = list(json.loads(before)["selectedColumns"])
        width = int(json.loads(before)["columnWidths"][_NAME])
    selected = sorted(dict.fromkeys([*_ALWAYS, *known, *columns]), key=lambda column: not column.startswith("metrics."))
    # The score and the settings that differ come first, as a small window has room for few columns.
    order = sorted(selected := selected[:_MOST_COLUMNS], key=lambda x: (x != _SCORE, x in _ALWAYS, x[0] == "m"))
    widths = {column: max(110, 65 + _LETTER_PIXELS * len(column.split("`")[-2])) for column in order if "`" in column}
    widths[_CREATED] = 45  # MLflow pins it beside the name. This leaves its icon of the state, and room for the score.
    state = {
        "selectedColumns": selected,
        "columnOrder": ["0", _NAME, _CREATED, *order, "duration"],
        "columnWidths": widths | {_NAME: max([width, *(_NAME_PIXELS + _LETTER_PIXELS * len(each) for each in groups)])},
        "searchFilter": f"tags.{GROUP_TAG} != ''",
        "orderByKey": _SCORE,
        "orderByAsc": False,
        "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": LABEL_TAG}]},
    }
    if (text := json.dumps(state)) != before:
        store.client.set_experiment_tag(experiment_id, _VIEW_TAG, text)
