"""Reads an experiment's runs for a comparison, and keeps its report."""

import json
import math
from collections.abc import Iterator
from functools import partial

from mlflow.entities import Run

from flows.analysis.ranking import Result, State
from flows.experiment.groups import Group
from flows.tracking.checkpoints import PRUNED_TAG, STEPS_TAG
from flows.tracking.labels import GROUP_DETAILS_TAG
from flows.tracking.metrics import SCORE_BASELINE, SCORE_METRIC, valid_key
from flows.tracking.provenance import is_own, owner_tags
from flows.tracking.registry import LOG_SPLIT, model_name
from flows.tracking.runs import CURVE_TAG, EARLY_STOP_TAG, KIND_TAG
from flows.tracking.store import Store, all_pages, store_lock
from flows.tracking.views import GROUP_TAG, relabel
from rlcore.errors import InputError

REPORT = "comparison.html"
_BASELINE_TAG = "mlflow.rlcore.random."
_PAGE = 1000
_LOGGED = "estimate/logged_return"


def find_experiment(store: Store, name: str) -> tuple[str, str]:
    """The id and the name of an experiment, which may be given as its registered model's."""
    experiment = store.client.get_experiment_by_name(name)
    if experiment is None:
        known = [each for each in store.client.search_experiments() if each.experiment_id != "0"]
        experiment = next((each for each in known if model_name(each.name) == name), None)
        if experiment is None:
            names = ", ".join(each.name for each in known[:10])
            raise InputError(f"there is no experiment {name!r} in {store.uri}" + (f"; it has {names}" if names else ""))
    if experiment.lifecycle_stage != "active":
        raise InputError(f"the MLflow experiment {name!r} was deleted; restore it first")
    return str(experiment.experiment_id), str(experiment.name)


def results(store: Store, experiment_id: str) -> Iterator[Result]:
    """The latest first. Runs that were deleted, and those that rlcore did not train, are left out.

    It also brings the groups of the saved view up to date, which a comparison links to.
    """
    runs = all_pages(partial(store.client.search_runs, [experiment_id], max_results=_PAGE))
    with store_lock():
        relabel(store, experiment_id, runs[:_PAGE])
    return (_result(run) for run in runs if GROUP_DETAILS_TAG in run.data.tags)


def steps_taken(run: Run) -> int:
    """A run that has not finished counts up to its latest checkpoint."""
    tags = run.data.tags
    keys = (EARLY_STOP_TAG, "training.steps") if run.info.status == "FINISHED" else (STEPS_TAG, PRUNED_TAG)
    return next((int(tags[key]) for key in keys if tags.get(key, "").isdigit()), 0)


def _result(run: Run) -> Result:
    tags, metrics, params = run.data.tags, run.data.metrics, run.data.params
    details = json.loads(tags[GROUP_DETAILS_TAG])
    score = metrics.get("score/return", math.nan)
    if tags.get("split") == LOG_SPLIT and metrics.get("estimate/reliable"):
        score = metrics["estimate/return"]
    states: dict[str, State] = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "stopped"}
    state = states.get(run.info.status, "running")
    if state == "finished" and not abs(score) < 1e308:  # MLflow stores infinity as the largest float.
        may_lack = tags.get("driver") == "interactive" or tags.get("split") == LOG_SPLIT
        state = "unscored" if may_lack and "score/return" not in metrics else "failed"
    group, figures = Group(**details | {"name": tags.get(GROUP_TAG, details["name"])}), _under(SCORE_METRIC, metrics)
    declared = {name: figures.pop(key) for name in group.metrics if (key := valid_key(name)) in figures}
    return Result(
        run.info.run_id,
        group,
        int(params["training.seed"]),
        state,
        score,
        steps_taken(run),
        metrics.get("score/train_seconds"),
        tags.get(CURVE_TAG, "[]"),
        params,
        run.info.start_time,
        declared | dict(sorted(figures.items())),
        _under(SCORE_BASELINE, metrics)
        | ({"the log": metrics[_LOGGED]} if _LOGGED in metrics and tags.get("split") == LOG_SPLIT else {}),
    )


def _under(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}


def known_baseline(store: Store, experiment_id: str, environment: str) -> float | None:
    text = store.client.get_experiment(experiment_id).tags.get(_BASELINE_TAG + environment)
    return None if text is None else float(text)


def keep_baseline(store: Store, experiment_id: str, environment: str, value: float) -> None:
    store.client.set_experiment_tag(experiment_id, _BASELINE_TAG + environment, repr(value))


def log_report(store: Store, experiment_id: str, html: str) -> str:
    """An experiment has one run for each user's latest report. Returns that run's id."""
    client = store.client
    with store_lock():
        found = client.search_runs([experiment_id], f"tags.`{KIND_TAG}` = 'comparison'")
        run = next((each for each in found if is_own(each)), None)
        if run is None:
            store.experiment_id(client.get_experiment(experiment_id).name)  # It refuses one in another home.
            run = client.create_run(experiment_id, None, {KIND_TAG: "comparison", **owner_tags()}, "comparison")
        store.require_writable(run)
        client.log_text(run.info.run_id, html, REPORT)
        client.set_terminated(run.info.run_id)
    return str(run.info.run_id)
