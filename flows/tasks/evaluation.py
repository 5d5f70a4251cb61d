"""Tasks that evaluate a run's policy: after each round to select the best, and at the end to score it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean

from prefect import get_run_logger
from prefect.exceptions import MissingContextError

from flows.analysis.evidence import Evidence
from flows.analysis.replay import episodes_to_show
from flows.events import Evaluated, announce
from flows.scoring import Episodes, episode_pages, evidence_of, play_rivals, play_version
from flows.tasks.base import Job, step
from flows.tracking.labels import show_metrics
from flows.tracking.metrics import baseline_metrics, score_metrics
from flows.tracking.registry import champion_of, model_name
from flows.tracking.runs import EARLY_STOP_TAG
from flows.tracking.store import if_exists, retry_through_outage
from rlcore.evaluation.result import Evaluation


@step("evaluate", task_run_name="evaluate at {job.trainer.steps}")
def evaluate_round(job: Job) -> Job:
    """Play the selection episodes with the latest weights. The trainer keeps the best."""
    trainer, result = job.trainer, job.trainer.select()
    if result is None:
        announce(Evaluated(trainer.steps, None))
        return job
    values = {"return": result.mean, "return_std": result.std, "episode_length": fmean(result.lengths)}
    values |= {f"info/{name}": value for name, value in result.checked_metrics(job.experiment.metrics).items()}
    job.run.log_metrics({f"evaluation/{name}": value for name, value in values.items()}, trainer.steps)
    with suppress(MissingContextError):  # An executor's worker has no flow run to log to.
        get_run_logger().info("Return %.6g after %d steps.", result.mean, trainer.steps)
    announce(Evaluated(trainer.steps, result.mean))
    return job


@step("score")
def score_best(job: Job, record: bool = False) -> Evaluation:
    """Score the best policy on the test environment, or else on other episodes than those that selected it."""
    trainer, run, score = job.trainer, job.run, job.trainer.score(record)
    values = score_metrics(score, job.experiment.metrics) | {"score/train_seconds": trainer.train_seconds}
    run.log_metrics(values, trainer.steps)
    run.add_job("the columns", partial(show_metrics, run.store, run.experiment_id, job.experiment, score.metrics))
    if trainer.stopped_early:
        run.set_tag(EARLY_STOP_TAG, trainer.steps)
    return score


@step("play baselines")
def play_baselines(job: Job, score: Evaluation) -> Evidence:
    """Let the baselines and the champion play the episodes of the score, and log the worst and the median one."""
    experiment, inspection, store = job.experiment, job.trainer.splits.scoring, job.run.store
    episodes = replace(Episodes.of_score(experiment), recorded=episodes_to_show(score).values())
    find = partial(champion_of, store, model_name(experiment.name))
    champion = retry_through_outage(partial(if_exists, find), job.scope.stop.is_set)
    with job.trainer.scoring() as evaluator:
        played = (champion, play_version(champion, partial(episodes.play_on, evaluator))) if champion else None
        rivals = play_rivals(score, experiment, inspection, episodes, played, built=evaluator)
    evidence = evidence_of(score, rivals, experiment, inspection)
    job.run.log_metrics(baseline_metrics(evidence), job.trainer.steps)
    job.run.log_pages(episode_pages(experiment.name, score, rivals))
    return evidence
