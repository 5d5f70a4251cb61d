"""The task that delivers the policy."""

from typing import Any

from prefect import State

from flows.tasks.base import Job, step
from flows.tracking.model import log_model
from flows.tracking.registry import Version, ensure_champion, find_version, register
from flows.tracking.store import is_transient
from rlcore.evaluation import Evaluation


def _may_pass(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


@step("register", retries=3, retry_delay_seconds=[1, 5, 15], retry_condition_fn=_may_pass)
def register_best(job: Job, score: Evaluation) -> tuple[Version, Version | None]:
    """Log and register the best policy, once. Returns its version and the champion."""
    trainer, run, name = job.trainer, job.run, job.experiment.name
    run.flush(give_up=job.scope.stop.is_set)
    version = find_version(run.store, name, run.id, trainer.steps)
    if version is None:
        policy = trainer.best_policy()
        model_id = log_model(run.store, run.id, trainer.steps, policy, trainer.save_best, job.experiment)
        tags = {
            "return_mean": score.mean,
            "episodes": len(score.returns),
            "steps": trainer.steps,
            "best_steps": trainer.best_steps,
            "agent": job.experiment.agent.type,
            "seed": job.experiment.training.seed,
        }
        version = register(run.store, name, run.id, model_id, tags)
    run.set_tag("model_uri", version.uri)
    return version, ensure_champion(run.store, name)
