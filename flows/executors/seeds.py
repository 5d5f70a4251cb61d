"""Trains one experiment on several seeds, in parallel."""

from collections.abc import Collection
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
from flows.tasks.environment import with_warm_start_pinned
from flows.tasks.links import link_to_mlflow
from flows.tasks.registration import find_champion, link_evidence
from flows.tracking.evidence import stored_evidence
from flows.tracking.registry import version_of
from flows.tracking.store import open_store
from rlcore.config import changed
from rlcore.envs.fingerprint import Fingerprint
from rlcore.errors import InputError
from rlcore.training.auto import choose_agent, why_chosen
from rlcore.training.sources import open_sources

MAX_SEEDS = 1000


def prepare_for_runs(
    experiment: Experiment, searched: Collection[str] = ()
) -> tuple[Experiment, Fingerprint, str | None]:
    """Settle what all runs must share: the warm start and the agent. Also returns why that agent was chosen.

    `searched` has the dotted keys that the runs will change.
    """
    experiment = with_warm_start_pinned(experiment)
    sources = open_sources(experiment, driver=experiment.training.driver if experiment.agent.type == "auto" else "host")
    needed = [key.split(".")[1] for key in searched if key.startswith("agent.")]
    agent, why = choose_agent(experiment, sources.interface, sources.is_tensor_code, needed)
    experiment = experiment.model_copy(update={"agent": agent})
    experiment = portable(experiment) if experiment.resources.ray else experiment
    if sources.has_one_copy:
        experiment = changed(experiment, resources={"parallel": 1})
    return experiment, sources.fingerprint(), why


def with_seed(experiment: Experiment, seed: int, video: bool = False) -> dict[str, Any]:
    """The settings of one run. They omit `resources`, so that it can later be resumed or retrained on any machine."""
    own = changed(experiment, training={"seed": seed}, tracking={"video": video and experiment.tracking.video})
    return own.model_copy(update={"resources": ResourceSettings()}).model_dump(mode="json")


def train_seeds(experiment: Experiment, count: int, scope: Scope) -> GroupResult:
    """Train on `count` consecutive seeds, starting with the experiment's own. Only the first run records a video."""
    (experiment, _, why), first = prepare_for_runs(experiment), experiment.training.seed
    if not 1 <= count <= MAX_SEEDS or first + count > 2**63:
        raise InputError(f"seeds must be from 1 to {MAX_SEEDS:,}, and end below 2**63, not {count}")
    seeds = {f"{flow_run.id}/{seed}": seed for seed in range(first, first + count)}
    ended: dict[int, Outcome] = {}
    progress = partial(GroupProgress, total=count, unit="runs")
    with dispatching(experiment, scope) as dispatcher:
        store = open_store()
        link_to_mlflow("The runs in MLflow", store.runs_url(store.experiment_id(experiment.name), flow_run.id))
        line = f"Training {experiment.name} with {experiment.agent.type} on {count} seeds"
        announce(progress(0, line=line + (f"\n{why_chosen(experiment.agent.type, why)}" if why else "")))
        for key, seed in seeds.items():
            dispatcher.submit(RunRequest(key, f"seed {seed}", with_seed(experiment, seed, video=seed == first)))
        for request, outcome in dispatcher.outcomes(lambda part: announce(progress(len(ended) + part))):
            if outcome.status == "refused" and not any(each.run_id for each in ended.values()):
                raise InputError(outcome.error)
            ended[seeds[request.key]] = outcome
            detail = outcome.result.summary if outcome.result else f"{outcome.status}. {outcome.error}".strip()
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
