"""Tasks that register a run's best policy, and choose a name's first champion."""

from collections.abc import Sequence

from flows.promotion import ensure_champion
from flows.tasks.base import Job, step
from flows.tracking.model import log_model
from flows.tracking.registry import Version, find_version, register
from flows.tracking.store import open_store
from rlcore.evaluation.episodes import Evaluation


@step("register", retry=True)
def register_best(job: Job, score: Evaluation) -> Version:
    """Log and register the best policy, unless an interrupted attempt has done so."""
    trainer, run, name = job.trainer, job.run, job.experiment.name
    run.flush(give_up=job.scope.stop.is_set)
    version = find_version(run.store, name, run.id, trainer.steps)
    if version is None:
        policy = trainer.best_policy()
        fingerprint = trainer.inspection.fingerprint
        model_id = log_model(run.store, run.id, trainer.steps, policy, trainer.save_best, job.experiment, fingerprint)
        tags = {
            "return_mean": score.mean,
            "return_std": score.std,
            "episodes": len(score.distinct_returns),
            "steps": trainer.steps,
            "best_steps": trainer.best_steps,
            "agent": job.experiment.agent.type,
            "seed": job.experiment.training.seed,
        }
        version = register(run.store, name, run.id, model_id, tags)
    run.set_tag("model_uri", version.uri)
    return version


@step("find champion", retry=True)
def find_champion(name: str, candidates: Sequence[Version]) -> Version | None:
    """The champion. A name that has never had one gets the first of `candidates` that can be served."""
    return ensure_champion(open_store(), name, candidates)
