"""Frees the disk of old checkpoints and model versions. The runs stay, with their settings, metrics and pages."""

import re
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

from flows.services import schedules
from flows.support import pid_files
from flows.tracking import decisions
from flows.tracking.checkpoints import ARTIFACT, STEPS_TAG
from flows.tracking.inventory import state_of
from flows.tracking.model import LOGGED_NAME
from flows.tracking.provenance import is_own
from flows.tracking.pruning import drop_checkpoint, needed_versions
from flows.tracking.registry import champion_of, model_name
from flows.tracking.runs import FLOW_RUN_TAG
from flows.tracking.store import Store, all_pages, if_exists
from rlcore.errors import InputError, RlcoreError
from rlcore.home import home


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
            # A version under another name is a copy, which shares the files.
            if _is_idle(store, run, busy) and all(each.name == model_name(name) for each in own):
                kept = [each for each in own if (each.name, int(each.version)) in needed]
                found += _items_of(store, name, run, own, kept, models[run.info.run_id])
    return found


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
        if len(own) <= 1 and not any(each in kept for each in own):
            size = _size(get_artifact_repository(model.artifact_location, store.uri))
            yield item("version", bytes=size, version=int(own[0].version) if own else None, model_id=model.model_id)


def _size(artifacts: ArtifactRepository, path: str | None = None) -> int:
    return sum(
        _size(artifacts, each.path) if each.is_dir else each.file_size or 0 for each in artifacts.list_artifacts(path)
    )


def _needed(store: Store, registry: list[ModelVersion]) -> set[tuple[str, int]]:
    """The versions that stay: see `needed_versions`, and each name's latest while it has no champion.

    So do those that a schedule, a run in progress or such a version names as its baseline or to start from.
    """
    needed, client = set(), store.client
    for name in {each.name for each in registry}:
        numbers = needed_versions(store, name)
        latest = [] if champion_of(store, name) else [max(int(each.version) for each in registry if each.name == name)]
        needed |= {(name, number) for number in (*numbers, *latest)}
    texts = [str(each.parameters) for each in schedules.list_all()]
    running = store.search_all_experiments("attributes.status = 'RUNNING'")
    own = (
        if_exists(partial(client.get_run, x.run_id))
        for x in registry
        if x.run_id and (x.name, int(x.version)) in needed
    )
    texts += [run.data.params.get("warm_start", "") for run in running]
    for run in filter(None, (*running, *own)):
        texts += [value for key, value in run.data.params.items() if key.startswith("baselines.")]
    named = {(prefix, int(number)) for text in texts for prefix, number in re.findall(r"([^/]*)/(\d+)(?!\w)", text)}
    return needed | {
        (x.name, n) for x in registry for prefix, n in named if n == int(x.version) and prefix.endswith(x.name)
    }


def delete(store: Store, item: Item) -> bool:
    """False if the item has come into use since it was found."""
    name, client = model_name(item.name), store.client
    with decisions.locked(store, name):
        needed = needed_versions(store, name)
        own = {int(each.version) for each in client.search_model_versions(f"run_id = '{item.run_id}'")}
        if client.get_run(item.run_id).info.status == "RUNNING" or needed & ({item.version} if item.model_id else own):
            return False
        if item.model_id is None:
            return drop_checkpoint(store, item.run_id)
        if item.version:
            client.delete_model_version(name, str(item.version))
    artifacts = get_artifact_repository(client.get_logged_model(item.model_id).artifact_location, store.uri)
    try:
        artifacts.delete_artifacts()
    except Exception as error:
        raise RlcoreError(f"the store does not let the files of {item.model_id} be deleted: {error}") from None
    client.delete_logged_model(item.model_id)
    return True
