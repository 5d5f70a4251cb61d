"""Tasks that build the environments and the agent, for a new run or from a run's checkpoint."""

import tempfile
from pathlib import Path

from prefect.runtime import flow_run

import rlcore
from flows.experiment import Experiment
from flows.scoring import load_baseline
from flows.tasks.base import Job, Scope, is_deployed, step
from flows.tasks.links import link_to_mlflow
from flows.tracking import provenance
from flows.tracking.labels import label_run, link_to_prefect
from flows.tracking.lineage import log_traces
from flows.tracking.model import download_model
from flows.tracking.registry import resolve_model
from flows.tracking.runs import FLOW_RUN_TAG, REQUEST_TAG, StoredRun, TrackedRun, create_run, find_run
from flows.tracking.store import Store, open_store
from rlcore.config import changed
from rlcore.errors import InputError
from rlcore.training.auto import sized_agent

_FIRST_FLOW_RUN_TAG = "mlflow.rlcore.first_flow_run_id"


@step("set up environment")
def set_up(experiment: Experiment, scope: Scope, run_id: str | None = None) -> Job:
    """Build the trainer first and then create the MLflow run, so that bad input leaves no run behind.

    Pass `run_id` to complete a run whose process died while creating it.
    """
    store = open_store()
    experiment = with_warm_start_pinned(experiment)
    trainer = _new_trainer(experiment, scope)
    experiment = experiment.model_copy(update={"agent": trainer.choice.agent})
    tags = provenance.origin(Path(experiment.environment.path or ".")) | scope.tags
    tags[_FIRST_FLOW_RUN_TAG] = scope.tags[FLOW_RUN_TAG]
    run_id = create_run(store, experiment, provenance.parameters(trainer.settings, experiment), tags, run_id)
    return _start_job(experiment, trainer, _claim_run(store, run_id, scope), scope)


def with_warm_start_pinned(experiment: Experiment) -> Experiment:
    """`warm_start` as a version, since its alias may move. `auto` then stands for that model's agent type.

    IQL goes on from a clone, which could only ever copy.
    """
    if not experiment.warm_start:
        return experiment
    uri, agent = resolve_model(open_store(), experiment.warm_start), experiment.agent
    if agent.type == "auto":
        with tempfile.TemporaryDirectory() as folder:
            model = download_model(uri, Path(folder))
            interface = rlcore.Policy.load(model.policy).interface
            kind = model.experiment().agent.type
            agent = sized_agent(experiment, "iql" if kind == "bc" else kind, interface)
    return experiment.model_copy(update={"warm_start": uri, "agent": agent})


@step("restore environment")
def restore(run_id: str, steps: int | None, scope: Scope) -> Job:
    """Rebuild the trainer from the latest checkpoint. A run that never reached one starts again."""
    store = open_store()
    stored = find_run(store, run_id)
    experiment = experiment_to_resume(stored, steps)
    run = _claim_run(store, run_id, scope)
    if checkpoint := run.latest_checkpoint():
        training = experiment.training
        trainer = rlcore.Trainer.load(checkpoint, steps=training.steps, device=training.device, trust=True)
        scope.enter_context(trainer)
        if stored.finished:
            trainer.renew_patience()
    else:
        trainer = _new_trainer(experiment, scope)
    job = _start_job(experiment, trainer, run, scope)
    if checkpoint:
        run.catch_up_store(trainer.steps)
    return job


def runs_of_this_flow_run(store: Store) -> list[str]:
    """The ids of MLflow runs that this flow run began before it crashed, was paused or was retried."""
    if not (is_deployed() or flow_run.run_count > 1):  # `run_count` stays 1 when a paused deployment resumes.
        return []
    # The first tag still finds a run that another flow run has resumed since.
    filters = (f"tags.`{tag}` = '{flow_run.id}'" for tag in (_FIRST_FLOW_RUN_TAG, FLOW_RUN_TAG))
    return [run.info.run_id for wanted in filters for run in store.search_all_experiments(wanted, max_results=1)]


def earlier_attempt(store: Store) -> StoredRun | None:
    """The MLflow run that an earlier attempt of this flow run began, if any."""
    found = runs_of_this_flow_run(store)
    try:
        return find_run(store, found[0]) if found else None
    except InputError:  # It died before it had written its settings.
        return None


def experiment_to_resume(run: StoredRun, steps: int | None) -> Experiment:
    """The run's experiment with `steps` as its budget. Raises InputError if that leaves nothing to do."""
    budget = run.experiment.training.steps
    if run.pruned:
        raise InputError(f"the checkpoint of run {run.id} was pruned; a model of it can still be a warm_start")
    if run.finished and not run.stopped_early and (steps or 0) <= budget:
        raise InputError(f"run {run.id} has finished its {budget:,} steps; give --steps above that to train on")
    if steps is not None and steps < budget:
        raise InputError(f"--steps is the whole budget, and cannot go below this run's {budget:,}")
    return changed(run.experiment, training={"steps": steps or budget})


def _new_trainer(experiment: Experiment, scope: Scope) -> "rlcore.Trainer":
    baselines = {name: load_baseline(experiment, name)[1] for name in experiment.baselines}
    trainer = scope.enter_context(rlcore.Trainer.from_settings(experiment, baselines))
    if experiment.warm_start:
        with tempfile.TemporaryDirectory() as folder:
            try:
                trainer.warm_start(download_model(experiment.warm_start, Path(folder)).learner)
            except rlcore.CheckpointError as error:
                raise InputError(f"cannot start from {experiment.warm_start}: {error}") from None
    return trainer


def _claim_run(store: Store, run_id: str, scope: Scope) -> TrackedRun:
    """Lock the run. Take it over from an earlier attempt of the same flow run or request, which may be exiting."""
    is_same_flow_run = store.run_tags(run_id).get(FLOW_RUN_TAG) == scope.tags[FLOW_RUN_TAG]
    run = TrackedRun(store, run_id, take_over=is_same_flow_run or REQUEST_TAG in scope.tags)
    scope.callback(run.release)
    return run


def _start_job(experiment: Experiment, trainer: "rlcore.Trainer", run: TrackedRun, scope: Scope) -> Job:
    experiment = changed(experiment, training={"steps": trainer.budget})
    tags = {"training.steps": str(trainer.budget), "device": trainer.device, "driver": trainer.driver}
    run.start(experiment, tags | scope.tags)
    label_run(run.store, run.id, experiment, trainer.sources.environments, trainer.sources.dataset)
    link_to_prefect(run.store, run.id)
    if REQUEST_TAG not in scope.tags:  # The flow run of many runs links to them all.
        link_to_mlflow("The run in MLflow", run.store.run_url(run.experiment_id, run.id))
    log_traces(run.store, run.id, trainer.traces)
    return Job(experiment, trainer, run, scope)
