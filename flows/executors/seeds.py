"""Trains one experiment on several seeds, in parallel."""

from dataclasses import replace
from functools import partial
from typing import Any

from prefect.runtime import flow_run

from flows.events import GroupProgress, GroupResult, UnfinishedSeed, announce
from flows.executors.base import Outcome, RunRequest
from flows.executors.dispatcher import dispatching
from flows.executors.shipping import portable
from flows.experiment import Experiment
from flows.experiment.sections import ResourceSettings
from flows.services import record
from flows.tasks.base import Scope
from flows.tasks.checkpoint import prune_checkpoints
from flows.tasks.registration import find_champion, link_evidence
from flows.tracking.evidence import stored_evidence
from flows.tracking.registry import resolve_model, version_of
from flows.tracking.store import open_store
from rlcore.config import changed
from rlcore.envs import Inspection
from rlcore.envs.splits import Splits
from rlcore.errors import InputError

MAX_SEEDS = 1000


def prepare_for_runs(experiment: Experiment, inspection: Inspection) -> Experiment:
    """Prepare the experiment for many runs. `warm_start` is resolved to a version, as its alias may move meanwhile."""
    warm_start = experiment.warm_start and resolve_model(open_store(), experiment.warm_start)
    experiment = portable(experiment) if experiment.resources.ray else experiment
    if inspection.behavior.copies == "only one":
        experiment = changed(experiment, resources={"parallel": 1})
    return experiment.model_copy(update={"warm_start": warm_start})


def with_seed(experiment: Experiment, seed: int, video: bool = False) -> dict[str, Any]:
    """The settings of one run. They omit `resources`, so that it can later be resumed or retrained on any machine."""
    own = changed(experiment, training={"seed": seed}, tracking={"video": video and experiment.tracking.video})
    return own.model_copy(update={"resources": ResourceSettings()}).model_dump(mode="json")


def train_seeds(experiment: Experiment, count: int, scope: Scope) -> GroupResult:
    """Train on `count` consecutive seeds, starting with the experiment's own. Only the first run records a video."""
    experiment, first = prepare_for_runs(experiment, Splits(experiment).training), experiment.training.seed
    if not 1 <= count <= MAX_SEEDS or first + count > 2**63:
        raise InputError(f"seeds must be from 1 to {MAX_SEEDS:,}, and end below 2**63, not {count}")
    seeds = {f"{flow_run.id}/{seed}": seed for seed in range(first, first + count)}
    ended: dict[int, Outcome] = {}
    progress = partial(GroupProgress, total=count, unit="runs")
    with dispatching(experiment, scope) as dispatcher:
        announce(progress(0, line=f"Training {experiment.name} with {experiment.agent.type} on {count} seeds"))
        for key, seed in seeds.items():
            dispatcher.submit(RunRequest(key, f"seed {seed}", with_seed(experiment, seed, video=seed == first)))
        for request, outcome in dispatcher.outcomes(lambda part: announce(progress(len(ended) + part))):
            if outcome.status == "refused" and not any(each.run_id for each in ended.values()):
                raise InputError(outcome.error)
            ended[seeds[request.key]] = outcome
            detail = f"scores {outcome.score:.6g}" if outcome.result else f"{outcome.status}. {outcome.error}".strip()
            announce(progress(len(ended), line=f"{request.label} {detail}" if outcome.run_id else ""))
    return _group_result(experiment, dict(sorted(ended.items())))


def _group_result(experiment: Experiment, ended: dict[int, Outcome]) -> GroupResult:
    runs = {seed: outcome.result for seed, outcome in ended.items() if outcome.result}
    missing = {seed: UnfinishedSeed(seed, each.run_id, each.error) for seed, each in ended.items() if not each.result}
    stopped = [each for seed, each in missing.items() if ended[seed].status == "stopped"]
    if runs:
        store, url = open_store(), record.flow_run_url(flow_run.id)
        results = [
            replace(
                run, flow_run_url=url, evidence=run.evidence or stored_evidence(store, version_of(store, run.model_uri))
            )
            for run in runs.values()
        ]
        runs = dict(zip(runs, find_champion(experiment, results), strict=True))
        link_evidence(results)
        prune_checkpoints(experiment, len(ended))
    return GroupResult(runs, [each for each in missing.values() if each not in stopped], stopped)
