"""The task that makes a run resumable."""

import logging

from flows.experiment import Experiment
from flows.tasks.base import Job, step
from flows.tracking.pruning import prune
from flows.tracking.store import open_store

logger = logging.getLogger(__name__)


@step("checkpoint", task_run_name="checkpoint at {job.trainer.steps}")
def save_checkpoint(job: Job) -> Job:
    """Save the trainer's whole state. The upload goes on in the background."""
    job.run.save_checkpoint(job.trainer.save, job.trainer.steps)
    return job


def prune_checkpoints(experiment: Experiment, runs: int = 1) -> None:
    """Delete old checkpoints, except those of the `runs` runs that have just ended. An error is only logged."""
    try:
        prune(open_store(), experiment.name, runs)
    except Exception as error:
        logger.warning("Old checkpoints were not pruned: %s", error)
