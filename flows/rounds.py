"""What the flows that train have in common: rounds of train, evaluate and checkpoint, then score and register."""

from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Crashed

from flows.events import Started, TrainingResult, announce
from flows.promotion import ensure_champion
from flows.recovery import INTERRUPTED
from flows.services import record
from flows.tasks.base import Job
from flows.tasks.checkpoint import prune_checkpoints, save_checkpoint
from flows.tasks.evaluation import evaluate_round, score_best
from flows.tasks.media import log_pictures, start_recording
from flows.tasks.registration import register_best
from flows.tasks.training import train_round
from rlcore.errors import InputError, TrainingError


def stopped(message: str) -> State[Any]:
    """The state after a signal. A deployed run that nobody cancelled, as when its machine shuts down, is to go on."""
    if deployment.id:
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(UUID(str(flow_run.id))).state
        if not (state and (state.is_cancelling() or state.is_cancelled())):
            return Crashed(name=INTERRUPTED, message=message)
    return Cancelled(message=message)


def carry_out(job: Job) -> TrainingResult | None:
    """Train, and end the MLflow run in the way that this ends. None if the flow was asked to stop."""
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
    job.run.end("FINISHED" if result else "KILLED")
    if result:
        announce(result)
        prune_checkpoints(job)
    return result


def _train(job: Job) -> TrainingResult | None:
    """Tasks hand the job on, which gives Prefect's graph its edges."""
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
    version = job.version = register_best(job, score)
    champion = ensure_champion(run.store, name)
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
        flow_run_url=record.flow_run_url(flow_run.id),
    )
