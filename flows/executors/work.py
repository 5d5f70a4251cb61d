"""Executes a run request in this process. Both local and Ray workers call this."""

import json
import math
import threading
from contextlib import suppress
from dataclasses import asdict, replace

from flows.analysis.space import objective
from flows.executors.base import OUTCOME_TAG, Outcome, RunRequest, find_run
from flows.experiment import Experiment
from flows.tasks.base import Job, Scope, as_one_task
from flows.tasks.environment import restore, set_up
from flows.tasks.estimate import estimate_best
from flows.tasks.evaluation import score_best
from flows.tasks.rounds import ending_on_error, score_and_register, train_in_rounds
from flows.tracking.metrics import valid_key
from flows.tracking.pruning import drop_checkpoint
from flows.tracking.runs import REQUEST_TAG, is_resumable
from flows.tracking.store import open_store
from rlcore.errors import InputError, RlcoreError
from rlcore.secrets.redaction import redact_text


def work(request: RunRequest, stop: threading.Event) -> Outcome:
    """Start the requested run, or resume it from its checkpoint. An error is returned as an outcome, not raised."""
    run_id = None
    try:
        with as_one_task(), Scope(stop, request.tags | {REQUEST_TAG: request.key}) as scope:
            store = open_store()
            run_id = earlier.info.run_id if (earlier := find_run(store, request)) else None
            if run_id and is_resumable(store, run_id):
                job = restore(run_id, None, scope)
            else:
                job = set_up(Experiment.model_validate(request.experiment), scope, run_id)
            run_id = job.run.id
            with ending_on_error(job):
                outcome = _run_trial(job, request.prune_below) if request.is_trial else _train(job)
            if outcome.status != "stopped":
                result = outcome.result and replace(outcome.result, evidence=None)  # That is too large for a tag.
                job.run.set_tag(OUTCOME_TAG, json.dumps(asdict(replace(outcome, result=result))))
            job.run.end("FINISHED" if outcome.status == "finished" else "KILLED")
    except Exception as error:
        text = str(error) if isinstance(error, RlcoreError) else f"{type(error).__name__}: {error}"
        is_refusal = isinstance(error, InputError) and run_id is None
        return Outcome("refused" if is_refusal else "failed", run_id, error=redact_text(text)[:1000])
    if request.is_trial and outcome.status != "stopped":
        with suppress(Exception):  # A checkpoint that is left behind only wastes space.
            drop_checkpoint(store, run_id)
    return outcome


def _train(job: Job) -> Outcome:
    if result := score_and_register(train_in_rounds(job), alone=False):
        return Outcome("finished", job.run.id, result.return_mean, result=result)
    return Outcome("stopped", job.run.id)


def _run_trial(job: Job, prune_below: float | None) -> Outcome:
    """Train for half of the steps. Unless the best evaluation is then below `prune_below`, finish and score."""
    trainer, run, stop = job.trainer, job.run, job.scope.stop
    every = trainer.settings.evaluation.every or trainer.budget
    middle = min(math.ceil(trainer.budget / 2 / every) * every, trainer.budget)
    train_in_rounds(job, middle)
    if stop.is_set():
        return Outcome("stopped", run.id)
    aim, history = objective(job.experiment), run.metrics.history
    curve = history.get(valid_key(f"evaluation/info/{aim.metric}") if aim.metric else "evaluation/return", {})
    early = [aim.sign * value for step, value in curve.items() if step <= middle and math.isfinite(value)]
    halfway = max(early, default=None)  # With long episodes and few steps, there may be no evaluation yet.
    if prune_below is not None and halfway is not None and halfway < prune_below and trainer.next_round:
        ours, median = aim.sign * halfway, aim.sign * prune_below
        run.set_tag(
            "pruned", f"Its best {aim.name} in {middle:,} steps was {ours:.6g}, and the median is {median:.6g}."
        )
        outcome = Outcome("pruned", run.id, halfway=halfway)
    elif train_in_rounds(job).scope.stop.is_set():
        return Outcome("stopped", run.id)
    elif not job.experiment.has_environment:
        estimate = estimate_best(job).estimate
        outcome = Outcome("finished", run.id, estimate.return_mean)
        if not estimate.reliable:
            outcome = replace(outcome, score=None, error=f"Its estimate is not reliable. {estimate.why}")
    else:
        score, declared = score_best(job), job.experiment.metrics
        means = score.checked_metrics(declared)
        limited = {name: means[name] for name, metric in declared.items() if metric.has_limit}
        value = means.get(aim.metric, math.nan) if aim.metric else score.mean
        outcome = Outcome("finished", run.id, aim.sign * value, halfway, metrics=limited)
    run.flush(give_up=stop.is_set)
    return outcome
