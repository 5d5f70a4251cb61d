"""The task that trains for one round."""

from flows.events import announce
from flows.tasks.base import Job, step
from rlcore.progress import Progress


def _is_reported(metric: str) -> bool:
    return not metric.startswith(("evaluation/", "score/", "system/"))


@step("train", task_run_name="train to {until}")
def train_round(job: Job, until: int) -> Job:
    """Train until `until` steps are done, or until the flow is asked to stop."""

    def report(progress: Progress) -> None:
        # Repeat the last value of each metric, as MLflow draws a group's band only if all seeds log at the same steps.
        history = job.run.metrics.history
        held = {name: next(reversed(values.values())) for name, values in history.items() if _is_reported(name)}
        job.run.log_metrics(held | progress.metrics, progress.steps)
        announce(progress)

    job.trainer.run(steps=until - job.trainer.steps, on_progress=report, should_stop=job.scope.stop.is_set)
    return job
