"""MLflow runs: finding one, creating one, and writing to it while training goes on."""

import json
import logging
import math
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mlflow.entities import Param, RunTag

from flows.experiment import Experiment, dump_experiment, load_stored
from flows.support import pid_files
from flows.tracking.checkpoints import PRUNED_TAG, STEPS_TAG, Checkpoints
from flows.tracking.claim import Claim
from flows.tracking.metrics import MetricLog, SystemSampler
from flows.tracking.store import OUTAGE_SECONDS, Store, if_exists, retry_through_outage
from flows.tracking.uploader import Uploader
from rlcore.errors import InputError, TrainingError
from rlcore.secrets.redaction import redact_text

EXPERIMENT_FILE = "experiment.yaml"
FLOW_RUN_TAG = "prefect.flow_run_id"
"""The flow run that trained the run last."""
FLOW_RUN_URL_TAG = "prefect.flow_run_url"
KIND_TAG = "rlcore.kind"
"""Marks the runs that train nothing, as a `search` or a `comparison`."""
REQUEST_TAG = "rlcore.order"
"""On a run of `--seeds` or `tune`: the key of its run request, by which the flow finds it again."""
EARLY_STOP_TAG = "stopped_early_at"
RETRAINING_TAG = "mlflow.rlcore.retraining"
CURVE_TAG = "mlflow.rlcore.curve"
"""A finished run's learning curve, which saves a comparison one query for each run."""
_CURVE_POINTS = 100
_LAST_FLUSH_SECONDS = 10
_SAMPLE_SECONDS = 5

Status = Literal["FINISHED", "FAILED", "KILLED"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredRun:
    """A run as the store knows it."""

    id: str
    finished: bool
    experiment: Experiment
    """Its experiment, with the latest budget."""
    model_uri: str
    """Empty until it has registered one."""
    pruned: bool
    retraining: dict[str, Any] | None
    """For a challenger, the fields of its future `Decision` that say what asked for the retraining."""
    stopped_early: bool


def find_run(store: Store, run_id: str, driver: str | None = None) -> StoredRun:
    """Read a run. Raises InputError unless a flow trained it or, if `driver` is `interactive`, a user's own loop."""
    run = if_exists(lambda: store.client.get_run(run_id)) if re.fullmatch("[0-9a-f]{32}", run_id) else None
    if run is None:
        raise InputError(f"there is no run {run_id!r} in {store.uri}")
    if run.info.lifecycle_stage != "active":
        raise InputError(f"run {run_id} was deleted; restore it in MLflow first")
    if (run.data.tags.get("driver") == "interactive") != (driver == "interactive"):
        fix = "use `rlcore resume`" if driver else "load its agent there, and pass run_id= to flows.track"
        raise InputError(f"run {run_id} was {'not ' if driver else ''}trained in your own loop; {fix}")
    if run.data.tags.get(KIND_TAG) == "search":
        raise InputError(f"run {run_id} is a search; the same `rlcore tune` command goes on with it")
    if not is_resumable(store, run_id):
        raise InputError(f"run {run_id} has no {EXPERIMENT_FILE}, so it is not one that rlcore can resume")
    experiment, tags = stored_experiment(store, run_id), run.data.tags
    finished, retraining = run.info.status == "FINISHED", json.loads(tags.get(RETRAINING_TAG, "null"))
    model_uri, stopped_early = tags.get("model_uri", ""), finished and EARLY_STOP_TAG in tags
    return StoredRun(run_id, finished, experiment, model_uri, PRUNED_TAG in tags, retraining, stopped_early)


def stored_experiment(store: Store, run_id: str) -> Experiment:
    with tempfile.TemporaryDirectory() as folder:
        return load_stored(store.client.download_artifacts(run_id, EXPERIMENT_FILE, folder))


def create_run(
    store: Store, experiment: Experiment, parameters: Mapping[str, str], tags: dict[str, str], run_id: str | None = None
) -> str:
    """Create a run that holds all that is needed to restart it, or complete the half-created run `run_id`."""
    name = f"{experiment.agent.type} seed {experiment.training.seed}"
    run_id = run_id or str(store.client.create_run(store.experiment_id(experiment.name), None, tags, name).info.run_id)
    try:
        pid_files.write("mlflow", run_id, store.digest)
        store.client.log_batch(run_id, params=[Param(key, value) for key, value in parameters.items()])
        store.client.log_text(run_id, dump_experiment(experiment), EXPERIMENT_FILE)
    except BaseException:
        store.client.set_terminated(run_id, "FAILED")
        raise
    return run_id


def is_resumable(store: Store, run_id: str) -> bool:
    return store.has_artifact(run_id, EXPERIMENT_FILE)


class TrackedRun:
    """A run that this process has locked. Its uploads go through a background thread, so training never waits."""

    def __init__(self, store: Store, run_id: str, take_over: bool = False) -> None:
        """Raises InputError if another process holds the run. Nothing in the store changes yet."""
        self.store, self.id = store, run_id
        self._claim = Claim(store, run_id, take_over)
        self.folder = self._claim.folder
        self.checkpoints = Checkpoints(store, run_id, self.folder)
        self._sampler: SystemSampler | None = None
        self._sampled = 0.0

    def release(self) -> None:
        self._claim.release()

    def latest_checkpoint(self) -> Path | None:
        """The folder of the newest checkpoint, fetched if the run was last trained elsewhere."""
        return self.checkpoints.newest_intact(self._claim.was_here)

    def start(self, experiment: Experiment, tags: Mapping[str, str]) -> None:
        """Mark the run as running with this experiment."""
        client, replay = self.store.client, self._claim.was_here
        self._claim.publish()
        self._process_record = pid_files.write("mlflow", self.id, self.store.digest)
        run = client.get_run(self.id)
        self.experiment_id = str(run.info.experiment_id)
        self._uploader = Uploader(self.store, self.id, self._claim.publish)
        self.metrics = MetricLog(self.folder / "metrics.jsonl", self._uploader.add_metrics)
        self.metrics.restore(self.store, self.id, replay)
        client.log_text(self.id, dump_experiment(experiment), EXPERIMENT_FILE)
        client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])
        for outdated in {"error", EARLY_STOP_TAG} & run.data.tags.keys():
            if_exists(partial(client.delete_tag, self.id, outdated))
        client.update_run(self.id, "RUNNING")
        self._sampler = SystemSampler() if experiment.tracking.system_metrics else None

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        """Raises TrainingError if another process has taken over the run."""
        if self._uploader.failure:
            raise self._uploader.failure
        if self._sampler and time.monotonic() - self._sampled > _SAMPLE_SECONDS:
            self._sampled = time.monotonic()
            values = {**values, **self._sampler.sample()}
        self.metrics.log(values, step)

    def log_file(self, path: Path) -> None:
        self._uploader.add_job(path.name, partial(self.store.client.log_artifact, self.id, str(path)))
        self._uploader.hurry()

    def log_text(self, name: str, text: str) -> None:
        """Store an artifact before returning, waiting through an outage if need be."""
        retry_through_outage(partial(self.store.client.log_text, self.id, text, name))

    def log_pages(self, pages: Mapping[str, str]) -> None:
        for path, text in pages.items():
            self._uploader.add_job(path, partial(self.store.client.log_text, self.id, text, path))

    def add_job(self, what: str, job: Callable[[], object]) -> None:
        """Write to the store in the background. `what` names the job in a warning if the store refuses it."""
        self._uploader.add_job(what, job)

    def set_tag(self, key: str, value: object) -> None:
        self._uploader.add_job(f"the tag {key}", partial(self.store.client.set_tag, self.id, key, value))

    def save_checkpoint(self, save: Callable[[Path], None], steps: int) -> None:
        """Write a checkpoint to the home, and queue its upload to the store."""
        self.checkpoints.write(save)
        self._upload_checkpoint(steps)

    def catch_up_store(self, steps: int) -> None:
        """Upload the home's checkpoint at `steps` if the process that wrote it died before uploading it."""
        if self.store.run_tags(self.id).get(STEPS_TAG) != str(steps):
            self._upload_checkpoint(steps)

    def _upload_checkpoint(self, steps: int) -> None:
        def upload() -> None:
            self.checkpoints.upload(self._uploader.send_metrics)
            self.store.client.set_tag(self.id, STEPS_TAG, steps)

        self._uploader.add_job("the checkpoint", upload)

    def flush(self, give_up: Callable[[], bool]) -> None:
        """Wait until the store has everything, even through an outage."""
        if not self._uploader.flush(OUTAGE_SECONDS, give_up):
            outage = f"MLflow at {self.store.uri} does not answer: {self._uploader.outage}"
            raise self._uploader.failure or TrainingError(outage)

    def end_after(self, error: BaseException | None) -> None:
        """End the run as failed after an exception, as killed after an interrupt, and otherwise as finished."""
        if isinstance(error, Exception):
            self.end("FAILED", f"{type(error).__name__}: {error}")
        else:
            self.end("KILLED" if error else "FINISHED")

    def end(self, status: Status, error: str | None = None) -> None:
        """Send what is left and set the final status. If the store is down, give up after a few seconds."""
        if error:
            self.set_tag("error", redact_text(error)[:5000])
        history = self.metrics.history
        if status == "FINISHED" and (curve := history.get("evaluation/return") or history.get("train/return")):
            points = list(curve.items())[::-1][:: math.ceil(len(curve) / _CURVE_POINTS)][::-1]
            self.set_tag(CURVE_TAG, json.dumps([[step, float(f"{value:.6g}")] for step, value in points]))
        self._uploader.add_job("the status", partial(self.store.client.set_terminated, self.id, status))
        try:
            if self._uploader.flush(_LAST_FLUSH_SECONDS) or self._uploader.failure:
                self._process_record.remove()
            else:
                logger.warning("MLflow still shows the run as running. Resuming it here sends what is missing.")
        finally:
            self._uploader.close()
