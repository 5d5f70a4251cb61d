"""The training flow: set up, then rounds of train, evaluate and checkpoint, then score and register."""

from typing import Any

from prefect import State, flow
from prefect.states import Cancelled, Completed

from flows.events import Started, TrainingResult, announce
from flows.experiment import Experiment, parse_overrides, with_overrides
from flows.interrupts import stop_on_signals
from flows.tasks.base import Job, Scope
from flows.tasks.checkpoint import save_checkpoint
from flows.tasks.environment import restore, set_up
from flows.tasks.evaluation import evaluate_round, score_best
from flows.tasks.media import log_pictures, start_recording
from flows.tasks.registration import register_best
from flows.tasks.training import train_round
from rlcore.errors import InputError, TrainingError


@flow(name="train", flow_run_name="train {experiment.name}", persist_result=False)
def train(experiment: Experiment, overrides: list[str] | None = None) -> Any:
    """Train an agent and register its best policy. `overrides` are `KEY=VALUE` changes to the experiment."""
    if overrides:
        experiment = with_overrides(experiment, parse_overrides(overrides))
    with stop_on_signals() as stop, Scope(stop) as scope:
        return _carry_out(set_up(experiment, scope))


@flow(name="resume", flow_run_name="resume {run_id}", persist_result=False)
def resume(run_id: str, steps: int | None = None) -> Any:
    """Go on with an MLflow run from its latest checkpoint. `steps` raises its budget."""
    with stop_on_signals() as stop, Scope(stop) as scope:
        return _carry_out(restore(run_id, steps, scope))


def _carry_out(job: Job) -> State[Any]:
    """End the MLflow run and the flow run in the same way, whatever happens."""
    try:
        result = _train(job)
    except Exception as error:
        job.run.end("FAILED", f"{type(error).__name__}: {error}")
        if isinstance(error, InputError):  # That kind promises that nothing has changed.
            raise TrainingError(str(error)) from error
        raise
    except BaseException:
        job.run.end("KILLED")
        raise
    if result is None:
        job.run.end("KILLED")
        return Cancelled(message=f"Stopped at step {job.trainer.steps:,}.")
    job.run.end("FINISHED")
    announce(result)
    return Completed(name="Registered", message=f"{result.model_uri} scores {result.return_mean:.6g}.", data=result)


def _train(job: Job) -> TrainingResult | None:
    """None if the flow was asked to stop. Tasks hand the job on, which gives Prefect's graph its edges."""
    trainer, run, stop = job.trainer, job.run, job.scope.stop
    name, agent = job.experiment.name, job.experiment.agent.type
    announce(Started(run.id, name, agent, trainer.driver, trainer.device, trainer.steps, trainer.budget))

    if trainer.traces and trainer.evaluated_steps is None and not trainer.steps:
        job = evaluate_round(job)  # training may never beat the clone
    while trainer.next_round and not stop.is_set():
        until = trainer.steps + trainer.next_round
        job = train_round(job, until)
        if trainer.steps >= until:
            job = evaluate_round(job)
        job = save_checkpoint(job)
    if stop.is_set():
        return None

    recording = start_recording(job)
    score = score_best(job)
    if stop.is_set():
        return None
    version, champion = register_best(job, score)
    log_pictures(job, recording)
    return TrainingResult(
        run_id=run.id,
        name=name,
        model_uri=version.uri,
        champion_uri=champion.uri if champion else None,
        steps=trainer.steps,
        best_steps=trainer.best_steps,
        return_mean=score.mean,
        return_interval=score.interval,
        episodes=len(score.returns),
        train_seconds=trainer.train_seconds,
        driver=trainer.driver,
        device=trainer.device,
        run_url=run.store.run_url(run.experiment_id, run.id),
        ui_command=run.store.ui_command(),
    )
