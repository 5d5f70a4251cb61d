"""The task that makes a run resumable."""

from flows.tasks.base import Job, step


@step("checkpoint", task_run_name="checkpoint at {job.trainer.steps}")
def save_checkpoint(job: Job) -> Job:
    """Save the trainer's whole state. The upload goes on in the background."""
    job.run.save_checkpoint(job.trainer.save, job.trainer.steps)
    return job
