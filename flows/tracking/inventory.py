"""What the store holds: its names, and each name's versions and runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from flows.support import failures
from flows.tracking import decisions
from flows.tracking.registry import CHAMPION, model_name, versions
from flows.tracking.results import steps_taken
from flows.tracking.store import Store, all_pages, if_exists

_SCORE_TAGS = "return_mean", "estimate"


@dataclass(frozen=True)
class VersionSummary:
    version: int
    created: str
    aliases: list[str]
    return_mean: float | None
    estimate: float | None
    """From a log, if it is reliable."""
    verdict: str | None
    run_id: str


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    name: str
    started: str
    state: str
    steps: int
    """So far. For a run that has not finished, up to its latest checkpoint."""
    budget: int
    return_mean: float | None
    model_uri: str | None
    error: str | None


@dataclass(frozen=True)
class LastFailure:
    time: str
    error: str


@dataclass(frozen=True)
class NameSummary:
    name: str
    champion: VersionSummary | None
    latest_version: int | None
    running: list[RunSummary]
    last_failure: LastFailure | None


def _time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")


def _version(version: ModelVersion, aliases: Mapping[str, object]) -> VersionSummary:
    tags, own = version.tags, sorted(alias for alias, number in aliases.items() if str(number) == str(version.version))
    score, estimate = (None if tags.get(x, "not reliable") == "not reliable" else float(tags[x]) for x in _SCORE_TAGS)
    created = _time(version.creation_timestamp)
    return VersionSummary(int(version.version), created, own, score, estimate, tags.get("verdict"), str(version.run_id))


def state_of(run: Run) -> str:
    return "stopped" if run.info.status == "KILLED" else str(run.info.status).lower()


def _run(run: Run) -> RunSummary:
    info, tags = run.info, run.data.tags
    state, budget = state_of(run), int(tags.get("training.steps", 0))
    outcome = run.data.metrics.get("score/return"), tags.get("model_uri"), tags.get("error")
    return RunSummary(info.run_id, info.run_name, _time(info.start_time), state, steps_taken(run), budget, *outcome)


def experiments(store: Store) -> dict[str, str]:
    """The id of each by its name, without MLflow's own default one."""
    return {
        each.name: each.experiment_id
        for each in all_pages(store.client.search_experiments)
        if each.experiment_id != "0"
    }


def summaries(store: Store, ids: Mapping[str, str]) -> list[NameSummary]:
    """`ids` is a part of `experiments`. A name that has no runs yet has an empty id."""
    client = store.client
    models = {each.name: each for each in all_pages(partial(client.search_registered_models, max_results=1000))}
    running = store.search_all_experiments("attributes.status = 'RUNNING'", max_results=200)
    found = []
    for name, own in sorted(ids.items()):
        model = models.get(model_name(name))
        number = model and model.aliases.get(CHAMPION)
        champion = (
            _version(client.get_model_version(model.name, str(number)), model.aliases) if model and number else None
        )
        latest = max((int(each.version) for each in (model.latest_versions if model else None) or ()), default=None)
        runs = [_run(run) for run in running if run.info.experiment_id == own]
        found.append(NameSummary(name, champion, latest, runs, _last_failure(store, name, own, model)))
    return found


def _last_failure(store: Store, name: str, experiment_id: str, model: RegisteredModel | None) -> LastFailure | None:
    """Of a run, a retraining, or an unattended flow in this home."""
    flows = [
        each
        for each in failures.latest()
        if model_name(each.name) == model_name(name) and each.flow != failures.NOTIFYING
    ]
    found = [
        LastFailure(each.time, each.error) for each in (*flows, *decisions.failures_in(model.tags if model else {}))
    ]
    search = partial(store.client.search_runs, [experiment_id], "tags.error != ''", order_by=["end_time DESC"])
    for run in search(max_results=1) if experiment_id else ():
        found.append(LastFailure(_time(run.info.end_time or run.info.start_time), run.data.tags["error"]))
    return max(found, key=lambda each: each.time, default=None)


def versions_of(store: Store, name: str) -> list[VersionSummary]:
    """The latest first."""
    model = if_exists(lambda: store.client.get_registered_model(model_name(name)))
    found = [_version(each, model.aliases) for each in versions(store, model.name)] if model else []
    return sorted(found, key=lambda each: -each.version)


def runs_of(store: Store, experiment_id: str, most: int) -> list[RunSummary]:
    """The latest first."""
    return [_run(run) for run in store.client.search_runs([experiment_id], max_results=most)]
