"""The flows that train an agent and register its best policy: from the start, or from a run's checkpoint."""

from typing import Any, cast

from prefect import State, flow
from prefect.states import Completed, Failed

from flows.events import GroupResult, TrainingResult, announce
from flows.executors.seeds import train_seeds
from flows.experiment import Experiment
from flows.hooks import HOOKS
from flows.parameters import ExperimentParameter, flow_run_name, resolve_experiment, storing_no_secrets
from flows.support.interrupts import stop_on_signals
from flows.tasks.base import Job, Scope
from flows.tasks.challenger import awaits_verdict, finish_challenger
from flows.tasks.environment import earlier_attempt, restore, runs_of_this_flow_run, set_up
from flows.tasks.locks import RetrainingLock
from flows.tasks.rounds import run_job, stopped
from flows.tracking.names import require_own_name
from flows.tracking.registry import NO_PROMOTION_TAG, model_name
from flows.tracking.runs import find_run
from flows.tracking.store import open_store
from rlcore.errors import TrainingError


@storing_no_secrets
@flow(name="train", flow_run_name=flow_run_name, persist_result=False, **HOOKS)
def train(
    experiment: ExperimentParameter, overrides: list[str] | None = None, seeds: int | None = None, promote: bool = True
) -> TrainingResult | GroupResult:
    """Train an agent and register its best policy.

    Args:
        experiment: An environment such as CartPole-v1, the full path of an experiment file, or that file's sections.
        overrides: KEY=VALUE changes to it, such as training.steps=200k.
        seeds: The number of runs to train in parallel, from the experiment's seed upwards.
        promote: Let it become champion if the name has none yet. Without this, the champion is never touched.
    """
    state = _train(resolve_experiment(experiment, overrides), seeds, promote)
    return cast(TrainingResult | GroupResult, state)  # Prefect gives the caller the state's data.


def _train(experiment: Experiment, seeds: int | None, promote: bool) -> State[Any]:
    require_own_name(open_store(), experiment)
    with stop_on_signals() as stop, Scope(stop, {} if promote else {NO_PROMOTION_TAG: "true"}) as scope:
        if seeds is not None or experiment.resources.ray:
            return _state_of_group(train_seeds(experiment, 1 if seeds is None else seeds, scope))
        attempt = earlier_attempt(open_store())
        if attempt and attempt.finished:
            return Completed(name="Registered", message=f"{attempt.model_uri} was registered by an earlier attempt.")
        return _train_one(restore(attempt.id, None, scope) if attempt else set_up(experiment, scope))


@flow(name="resume", flow_run_name=flow_run_name, persist_result=False, **HOOKS)
def resume(run_id: str, steps: int | None = None) -> Any:
    """Continue an MLflow run from its latest checkpoint. A challenger then gets its verdict.

    Args:
        run_id: The MLflow run.
        steps: A larger budget for the whole run.
    """
    with stop_on_signals() as stop, Scope(stop) as scope:
        store = open_store()
        run = find_run(store, run_id)
        if awaits_verdict(store, run):
            lock = RetrainingLock(scope, model_name(run.experiment.name), stop)
            if not lock.acquire():
                return stopped("It had not begun.")
            if awaits_verdict(store, run := find_run(store, run_id)):
                work = run if run.finished and not steps else restore(run_id, steps, scope)
                return finish_challenger(work, lock, run.retraining or {})
        if run.finished and run.model_uri and run_id in runs_of_this_flow_run(store):
            return Completed(name="Registered", message=f"{run.model_uri} was registered by an earlier attempt.")
        return _train_one(restore(run_id, steps, scope))


def _train_one(job: Job) -> State[Any]:
    if (result := run_job(job)) is None:
        return stopped(f"Stopped at step {job.trainer.steps:,}.")
    message = f"{result.model_uri} {result.summary}."
    message += f" It is not champion. {result.why}" if result.verdict == "refused" else ""
    return Completed(name="Registered", message=message, data=result)


def _state_of_group(group: GroupResult) -> State[Any]:
    announce(group)
    count = len(group.runs) + len(group.failed) + len(group.stopped)
    if group.stopped:
        return stopped(f"{len(group.runs)} of {count} seeds had finished.")
    if group.failed:
        first = group.failed[0]
        message = f"{len(group.failed)} of {count} seeds failed. Seed {first.seed}: {first.error}"
        return Failed(message=message, data=TrainingError(message))
    return Completed(name="Registered", message=f"{count} seeds have finished.", data=group)
