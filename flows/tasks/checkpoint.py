"""The task that makes a run resumable."""

import logging

from flows.tasks.base import Job, step
from flows.tracking.pruning import prune

logger = logging.getLogger(__name__)


@step("checkpoint", task_run_name="checkpoint at {job.trainer.steps}")
def save_checkpoint(job: Job) -> Job:
    """Save the trainer's whole state. The upload goes on in the background."""
    job.run.save_checkpoint(job.trainer.save, job.trainer.steps)
    return job


def prune_checkpoints(job: Job) -> None:
    """Housekeeping after a run has finished. It cannot fail the run."""
    if (keep := job.experiment.tracking.keep_checkpoints) is not None:
        try:
            prune(job.run.store, job.experiment.name, keep)
        except Exception as error:
            logger.warning("Old checkpoints were not pruned: %s", error)
