"""Frees the disk of old checkpoints and model versions. The runs stay, with their settings, metrics and pages."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mlflow.entities import LoggedModel, Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from flows.experiment import parse_overrides
from flows.services import schedules
from flows.services.schedules import Schedule
from flows.support import pid_files
from flows.tracking import decisions
from flows.tracking.checkpoints import ARTIFACT, PRUNED_TAG, STEPS_TAG
from flows.tracking.inventory import state_of
from flows.tracking.model import LOGGED_NAME
from flows.tracking.provenance import is_own
from flows.tracking.pruning import drop_checkpoint, needed_versions
from flows.tracking.registry import Version, champion_of, model_name, resolve_model
from flows.tracking.runs import FLOW_RUN_TAG
from flows.tracking.store import Store, all_pages, if_exists
from rlcore.errors import InputError
from rlcore.home import home
from rlcore.policy.interface import flattened

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Item:
    name: str
    kind: Literal["checkpoint", "version"]
    run_id: str
    state: str
    """Of its run. One that has not finished cannot be resumed without its checkpoint."""
    days: float
    """Since its run has ended."""
    bytes: int
    version: int | None = None
    """None too for the files of a version that is gone already."""
    model_id: str | None = None


def find_items(store: Store, experiments: Mapping[str, str]) -> list[Item]:
    """All that could go, whatever its age. `experiments` has their ids by name."""
    registry = all_pages(store.client.search_model_versions)
    needed, busy = (
        _needed(store, registry),
        {file.run_id for file in pid_files.read_all("flow") if file.process.is_alive()},
    )
    by_run = defaultdict(list)
    for version in registry:
        by_run[version.run_id].append(version)
    found: list[Item] = []
    for name, experiment_id in experiments.items():
        models: defaultdict[str | None, list[LoggedModel]] = defaultdict(list)
        for model in all_pages(partial(store.client.search_logged_models, [experiment_id])):
            models[model.source_run_id] += [model] * (model.name == LOGGED_NAME)
        for run in all_pages(partial(store.client.search_runs, [experiment_id], run_view_type=ViewType.ALL)):
            own = by_run[run.info.run_id]
            if _is_idle(store, run, busy) and not _has_copy(name, own):
                kept = [each for each in own if (each.name, int(each.version)) in needed]
                found += _items_of(store, name, run, own, kept, models[run.info.run_id])
    return found


def _has_copy(name: str, versions: list[ModelVersion]) -> bool:
    """Whether one of a run's versions was copied, or registered again by hand. Such versions share their files."""
    sources = {
        each.source for each in versions if each.name == model_name(name) and str(each.source).startswith("models:/m-")
    }
    return len(sources) < len(versions)


def _is_idle(store: Store, run: Run, busy: set[str]) -> bool:
    """Whether it is this user's run, and no flow still works on it or has yet to judge its model."""
    with suppress(InputError):
        store.require_writable(run)
        is_running = run.info.status in ("RUNNING", "SCHEDULED") or run.data.tags.get(FLOW_RUN_TAG) in busy
        return is_own(run) and "version.rlcore" in run.data.tags and not is_running
    return False


def _items_of(
    store: Store, name: str, run: Run, versions: list[ModelVersion], kept: list[ModelVersion], models: list[LoggedModel]
) -> Iterator[Item]:
    info = run.info
    days = max(0.0, time.time() - (info.end_time or info.start_time) / 1000) / 86_400
    item = partial(Item, name, run_id=info.run_id, state=state_of(run), days=days)
    folder = home() / "checkpoints" / info.run_id
    if not kept and info.lifecycle_stage == "active" and (STEPS_TAG in run.data.tags or (folder / "latest").exists()):
        here = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        yield item("checkpoint", bytes=here + _size(get_artifact_repository(info.artifact_uri, store.uri), ARTIFACT))
    for model in models:
        own = [each for each in versions if each.source == f"models:/{model.model_id}"]
        if not any(each in kept for each in own):
            size = _size(get_artifact_repository(model.artifact_location, store.uri))
            yield item("version", bytes=size, version=int(own[0].version) if own else None, model_id=model.model_id)


def _size(artifacts: ArtifactRepository, path: str | None = None) -> int:
    return sum(
        _size(artifacts, each.path) if each.is_dir else each.file_size or 0 for each in artifacts.list_artifacts(path)
    )


def _needed(store: Store, registry: list[ModelVersion]) -> set[tuple[str, int]]:
    """The versions that stay: see `needed_versions`, and each name's latest while it has no champion.

    So do the baselines of those versions, and what a schedule or a run that can be resumed needs to start.
    """
    needed, client = set(), store.client
    for name in {each.name for each in registry}:
        numbers = needed_versions(store, name)
        latest = [] if champion_of(store, name) else [max(int(each.version) for each in registry if each.name == name)]
        needed |= {(name, number) for number in (*numbers, *latest)}
    kept = (each.run_id for each in registry if each.run_id and (each.name, int(each.version)) in needed)
    runs = [run for run_id in kept if (run := if_exists(partial(client.get_run, run_id)))]
    unfinished = store.search_all_experiments("attributes.status != 'FINISHED'", max_results=50_000)
    runs += (unfinished := [run for run in unfinished if PRUNED_TAG not in run.data.tags])
    named = {value for run in runs for key, value in run.data.params.items() if key.startswith("baselines.")}
    named |= {run.data.params.get("warm_start", "") for run in unfinished}
    uris = set()
    for model in named.union(*map(_models_in, schedules.list_all())):
        with suppress(InputError):  # It is code, or there is no such model.
            uris.add(resolve_model(store, model))
    by_run = {uri.split("/")[1] for uri in uris if uri.startswith("runs:/")}
    versions = ((Version(each.name, int(each.version)), each) for each in registry)
    return needed | {(x.name, x.number) for x, own in versions if {x.uri, own.source} & uris or own.run_id in by_run}


def _models_in(schedule: Schedule) -> Iterator[str]:
    """Its baselines and its warm start."""
    experiment, overrides = (schedule.parameters.get(key) for key in ("experiment", "overrides"))
    for sections in (experiment if isinstance(experiment, dict) else {}, *parse_overrides(overrides or ())):
        for key, value in flattened(sections).items():
            if key.startswith(("baselines", "warm_start")):
                yield from map(str, value if isinstance(value, list) else [value])


def delete(store: Store, item: Item) -> bool:
    """False if the item has come into use since it was found, or if the store keeps its files."""
    name, client = model_name(item.name), store.client
    with decisions.locked(store, name):
        run, versions = client.get_run(item.run_id), list(client.search_model_versions(f"run_id = '{item.run_id}'"))
        numbers = {item.version} if item.model_id else {int(each.version) for each in versions}
        if run.info.status == "RUNNING" or _has_copy(name, versions) or needed_versions(store, name) & numbers:
            return False
        if item.version:
            client.delete_model_version(name, str(item.version))
        elif not (item.model_id or drop_checkpoint(store, item.run_id)):
            return False
    location = client.get_logged_model(item.model_id).artifact_location if item.model_id else run.info.artifact_uri
    artifacts = get_artifact_repository(location, store.uri)
    if item.model_id:
        with suppress(Exception):  # The next lines report it.
            artifacts.delete_artifacts()
    if _size(artifacts, None if item.model_id else ARTIFACT):
        logger.warning("The store has not deleted the files of a %s in %s.", item.kind, location)
        return False
    if item.model_id:
        client.delete_logged_model(item.model_id)
    return True
