"""The task that trains for one round."""

from flows.events import announce
from flows.tasks.base import Job, step
from rlcore.progress import Progress


@step("train", task_run_name="train to {until}")
def train_round(job: Job, until: int) -> Job:
    """Train until `until` steps are done, or until the flow is asked to stop."""

    def report(progress: Progress) -> None:
        job.run.log_metrics(progress.metrics, progress.steps)
        announce(progress)

    job.trainer.run(steps=until - job.trainer.steps, on_progress=report, should_stop=job.scope.stop.is_set)
    return job
