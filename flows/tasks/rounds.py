"""The training loop that all flows share: rounds of train, evaluate and checkpoint, then score and register."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.exceptions import Pause
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed

from flows.events import Started, TrainingResult, announce
from flows.recovery import INTERRUPTED
from flows.services import record
from flows.tasks.base import Job, as_one_task, is_deployed, step
from flows.tasks.checkpoint import prune_checkpoints, save_checkpoint
from flows.tasks.estimate import estimate_best
from flows.tasks.evaluation import evaluate_round, play_baselines, score_best
from flows.tasks.media import log_pictures, start_recording
from flows.tasks.registration import find_champion, link_evidence, register_best
from flows.tracking.evidence import page_path
from rlcore.errors import InputError, TrainingError
from rlcore.progress import Progress
from rlcore.training.auto import why_chosen

_NEEDED_AT_THE_END = "matplotlib.figure", "scipy.special"
"""For the learning curve and the intervals. They take over half a second to import."""

logger = logging.getLogger(__name__)


def stopped(message: str) -> State[Any]:
    """The flow's state after a signal: Cancelled, or Interrupted for a deployed run that recovery should restart."""
    if is_deployed():
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(UUID(str(flow_run.id))).state
        if not (state and (state.is_cancelling() or state.is_cancelled())):
            return Crashed(name=INTERRUPTED, message=message)
    return Cancelled(message=message)


def run_job(job: Job) -> TrainingResult | None:
    """Train, score and register, and set the MLflow run's final status. None if the flow was asked to stop."""
    with ending_on_error(job):
        result = score_and_register(train_in_rounds(job), alone=True)
    job.run.end("FINISHED" if result else "KILLED")
    if result:
        announce(result)
        link_evidence([result])
        prune_checkpoints(job.experiment)
    return result


@contextmanager
def ending_on_error(job: Job) -> Iterator[None]:
    """Announce the run, and end it in MLflow if the block raises."""
    trainer, name, agent = job.trainer, job.experiment.name, job.experiment.agent.type
    try:
        why = trainer.choice.why and why_chosen(agent, trainer.choice.why)
        announce(Started(job.run.id, name, agent, trainer.driver, trainer.device, trainer.steps, trainer.budget, why))
        yield
    except BaseException as error:
        job.run.end_after(error)
        if isinstance(error, InputError):  # An InputError would tell the caller that no run was created.
            raise TrainingError(str(error)) from error
        raise


@step("train", task_run_name="train to {until}")
def train_round(job: Job, until: int) -> Job:
    """Train until `until` steps are done, or until the flow is asked to stop."""

    def report(progress: Progress) -> None:
        # Repeat the last value of each metric, as MLflow draws a group's band only if all seeds log at the same steps.
        history, others = job.run.metrics.history, ("evaluation/", "estimate/", "score/", "system/")
        held = {key: next(reversed(values.values())) for key, values in history.items() if not key.startswith(others)}
        job.run.log_metrics(held | progress.metrics, progress.steps)
        announce(progress)
        if 2 * progress.steps > job.trainer.budget and job.trainer.driver == "compiled":
            for name in _NEEDED_AT_THE_END:  # Such a run may train on in the background meanwhile.
                import_module(name)

    job.trainer.run(steps=until - job.trainer.steps, on_progress=report, should_stop=job.scope.stop.is_set)
    return job


def train_in_rounds(job: Job, steps: float = math.inf) -> Job:
    """Train whole rounds up to `steps` or the budget. Passing `job` from task to task links them in Prefect's graph."""
    trainer = job.trainer
    if trainer.traces and trainer.evaluated_steps is None and not trainer.steps:
        job = evaluate_round(job)  # The policy cloned from demonstrations may remain the best one.
    while trainer.next_round and trainer.steps < steps and not job.scope.stop.is_set():
        until = trainer.steps + trainer.next_round
        try:
            job = train_round(job, until)
            if trainer.steps >= until:
                job = evaluate_round(job)
            job = save_checkpoint(job)
        except Pause:  # Prefect starts no task in a paused flow.
            with as_one_task():
                save_checkpoint(job)
            raise
        except TrainingError:
            if not job.scope.stop.is_set():
                raise
            try:  # The stop signal has also killed a simulator's process.
                save_checkpoint(job)
            except TrainingError:
                logger.warning("The replay buffer is half written, so the run will go on from its last round.")
    return job


def score_and_register(job: Job, alone: bool) -> TrainingResult | None:
    """Score and register the best policy. Unless the run is `alone`, its group of seeds chooses the first champion."""
    trainer, run, stop, name = job.trainer, job.run, job.scope.stop, job.experiment.name
    if stop.is_set():
        return None
    is_single, score, evidence = trainer.sources.has_one_copy, None, None
    if is_single:
        trainer.close()  # The baselines, the video and the gate then take turns with the environment.
    recording = None if is_single else start_recording(job)
    try:
        log = estimate_best(job) if job.experiment.dataset else None
        if job.experiment.has_environment:
            score = score_best(job, record=True)
            evidence = play_baselines(job, score)
        trainer.close()
    except TrainingError:
        if not stop.is_set():
            raise
        return None  # The stop signal has also killed a simulator's process.
    recording = start_recording(job) if is_single else recording
    if stop.is_set():
        return None
    version = register_best(job, score, evidence, log)
    result = TrainingResult(
        run_id=run.id,
        name=name,
        model_uri=version.uri,
        champion_uri=None,
        steps=trainer.steps,
        best_steps=trainer.best_steps,
        return_mean=score.mean if score else math.nan,
        return_interval=score.interval if score else (math.nan, math.nan),
        episodes=len(score.distinct_returns) if score else 0,
        train_seconds=trainer.train_seconds,
        driver=trainer.driver,
        device=trainer.device,
        run_url=run.store.run_url(run.experiment_id, run.id),
        view_url=run.store.view_url(run.experiment_id),
        ui_command=run.store.ui_command(),
        flow_run_url=record.flow_run_url(flow_run.id),
        agent=job.experiment.agent.type,
        stopped_early=trainer.stopped_early,
        validation_return=trainer.best_return,
        evidence=evidence,
        evidence_url=run.store.run_url(run.experiment_id, run.id, page_path(version)),
        estimate=log.estimate if log else None,
    )
    if is_single:
        log_pictures(job, recording)
    (result,) = find_champion(job.experiment, [result]) if alone else (result,)
    if not is_single:
        log_pictures(job, recording)
    return result
