"""Tasks that evaluate a run's policy: after each round to select the best, and at the end to score it."""

from contextlib import suppress
from statistics import fmean

from prefect import get_run_logger
from prefect.exceptions import MissingContextError

from flows.events import Evaluated, announce
from flows.tasks.base import Job, step
from flows.tracking.metrics import score_metrics
from rlcore.evaluation.episodes import Evaluation


@step("evaluate", task_run_name="evaluate at {job.trainer.steps}")
def evaluate_round(job: Job) -> Job:
    """Play the selection episodes with the latest weights. The trainer keeps the best."""
    trainer, result = job.trainer, job.trainer.select()
    if result is None:
        announce(Evaluated(trainer.steps, None))
        return job
    values = {"return": result.mean, "return_std": result.std, "episode_length": fmean(result.lengths)}
    job.run.log_metrics({f"evaluation/{name}": value for name, value in values.items()}, trainer.steps)
    with suppress(MissingContextError):  # An executor's worker has no flow run to log to.
        get_run_logger().info("Return %.6g after %d steps.", result.mean, trainer.steps)
    announce(Evaluated(trainer.steps, result.mean))
    return job


@step("score")
def score_best(job: Job) -> Evaluation:
    """Score the best policy on other episodes than those that selected it."""
    trainer, score = job.trainer, job.trainer.score()
    job.run.log_metrics(score_metrics(score) | {"score/train_seconds": trainer.train_seconds}, trainer.steps)
    return score
