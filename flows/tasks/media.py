"""The learning curve and the video. An error in either is logged, and does not fail the run."""

import logging
from collections.abc import Mapping
from pathlib import Path

from flows.experiment import Experiment
from flows.tasks.base import Job, step
from flows.tasks.video import Recording
from rlcore.secrets.redaction import redact_text

logger = logging.getLogger(__name__)


def start_recording(job: Job) -> Recording | None:
    """Begin the video on another core, while this process scores and registers the policy."""
    try:
        if not (job.experiment.tracking.video and job.experiment.has_environment and job.trainer.inspection.can_render):
            return None
        recording = Recording(job.trainer.best_policy(), job.experiment)
    except Exception as error:
        logger.warning("There is no video: %s", redact_text(str(error)))
        return None
    job.scope.callback(recording.close)
    return recording


@step("log pictures")
def log_pictures(job: Job, recording: Recording | None) -> None:
    """Draw the learning curve, and collect the video."""
    if not job.experiment.has_environment:
        return
    try:
        curve = job.run.folder / "learning_curve.png"
        _draw_curve(job.run.metrics.history, job.experiment, curve)
        job.run.log_file(curve)
    except Exception as error:
        logger.warning("There is no learning curve: %s", error)
    if recording and (video := recording.wait(give_up=job.scope.stop.is_set)):
        job.run.log_file(video)


def _draw_curve(history: Mapping[str, Mapping[int, float]], experiment: Experiment, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), dpi=120)
    figure.subplots_adjust(left=0.13, right=0.97, bottom=0.13, top=0.91)
    axes = figure.subplots()
    for key, label, style, color in (
        ("train/return", "training episodes", "-", "#8fb3d9"),
        ("evaluation/return", "evaluation", "o-", "#1f4e8c"),
        ("score/return", "best policy, fresh episodes", "D", "#d9730d"),
    ):
        points = history.get(key, {})
        axes.plot(list(points), list(points.values()), style, color=color, label=label, markersize=5)
    axes.set_title(experiment.name, parse_math=False)
    axes.set(xlabel="gradient steps" if experiment.dataset else "environment steps", ylabel="return", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(path)
