"""The task that estimates a policy's return from a log."""

from flows.analysis.evidence import LogEvidence
from flows.tasks.base import Job, step
from flows.tracking.metrics import estimate_metrics


@step("estimate")
def estimate_best(job: Job) -> LogEvidence:
    """Estimate the best policy's return on the episodes that were held out from learning."""
    estimate, dataset = job.trainer.estimate(), job.trainer.sources.dataset
    assert dataset is not None
    job.run.log_metrics(
        estimate_metrics(estimate) | {"score/train_seconds": job.trainer.train_seconds}, job.trainer.steps
    )
    job.run.set_tag("estimate_why", estimate.why)
    return LogEvidence(estimate, dataset.steps, dataset.left_out_note, dataset.fingerprint.parts)
