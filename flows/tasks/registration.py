"""The task that delivers the policy."""

from flows.tasks.base import Job, may_pass, step
from flows.tracking.model import log_model
from flows.tracking.registry import Version, find_version, register
from rlcore.evaluation import Evaluation


@step("register", retries=3, retry_delay_seconds=[1, 5, 15], retry_condition_fn=may_pass)
def register_best(job: Job, score: Evaluation) -> Version:
    """Log and register the best policy, once."""
    trainer, run, name = job.trainer, job.run, job.experiment.name
    run.flush(give_up=job.scope.stop.is_set)
    version = find_version(run.store, name, run.id, trainer.steps)
    if version is None:
        policy = trainer.best_policy()
        model_id = log_model(run.store, run.id, trainer.steps, policy, trainer.save_best, job.experiment)
        tags = {
            "return_mean": score.mean,
            "return_std": score.std,
            "episodes": len(score.returns),
            "steps": trainer.steps,
            "best_steps": trainer.best_steps,
            "agent": job.experiment.agent.type,
            "seed": job.experiment.training.seed,
        }
        version = register(run.store, name, run.id, model_id, tags)
    run.set_tag("model_uri", version.uri)
    return version
