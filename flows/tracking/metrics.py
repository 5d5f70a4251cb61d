"""A run's metrics: one value for each name and step, however often the run is resumed."""

import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from mlflow.entities import Metric
from mlflow.system_metrics.metrics.base_metrics_monitor import BaseMetricsMonitor
from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
from mlflow.system_metrics.metrics.disk_monitor import DiskMonitor
from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor

from flows.analysis.evidence import Evidence
from flows.tracking.store import Store
from rlcore.config.metrics import MetricSettings
from rlcore.evaluation.result import Estimate, Evaluation

SCORE_METRIC, SCORE_BASELINE = "score/info/", "score/baseline/"


def valid_key(name: str) -> str:
    """`name`, changed where necessary so that MLflow accepts it as the key of a metric, parameter or tag."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:250]


def score_metrics(score: Evaluation, declared: Mapping[str, MetricSettings]) -> dict[str, float]:
    """The metrics for a run's final score. The interval is left out if there was only one episode."""
    low, high = score.interval
    values = {"return": score.mean, "return_std": score.std, "return_low": low, "return_high": high}
    values |= {"dropped_episodes": score.dropped} if score.dropped else {}
    values |= {"limits_met": score.keeps_limits(declared)} if any(x.has_limit for x in declared.values()) else {}
    found = {f"score/{name}": value for name, value in values.items() if not math.isinf(value)}
    return found | {SCORE_METRIC + name: value for name, value in score.checked_metrics(declared).items()}


def estimate_metrics(estimate: Estimate) -> dict[str, float]:
    """An estimate that is not reliable has other keys, so that no table or chart shows it as a result."""
    (low, high), key = estimate.return_interval, "return" if estimate.reliable else "unreliable_return"
    values = {key: estimate.return_mean, f"{key}_low": low, f"{key}_high": high}
    values |= {"logged_return": estimate.logged_return, "reliable": estimate.reliable}
    return {f"estimate/{name}": value for name, value in values.items() if math.isfinite(value)}


def baseline_metrics(evidence: Evidence) -> dict[str, float]:
    return {SCORE_BASELINE + name: each.return_mean for name, each in evidence.baselines.items() if not each.error}


class MetricLog:
    """Sends a value only if its step is beyond the last one that the run has for that metric.

    A resumed run repeats the steps after its checkpoint, and MLflow would store them twice. Values are also appended to
    a journal file, from which a resumed run sends those that never reached the store.
    """

    def __init__(self, journal: Path, send: Callable[[Iterable[Metric]], None]) -> None:
        self.history: dict[str, dict[int, float]] = {}
        """Each metric's values by rising step."""
        self._journal, self._send = journal, send
        self._lock = threading.Lock()

    def restore(self, store: Store, run_id: str, replay: bool) -> None:
        """Load the history from the store. With `replay`, also send the values that only the journal has."""
        for key in store.client.get_run(run_id).data.metrics:
            self.history[key] = dict(sorted((m.step, m.value) for m in store.client.get_metric_history(run_id, key)))
        if replay and self._journal.exists():
            for line in self._journal.read_text().splitlines():
                with suppress(ValueError):  # A line that was cut short.
                    self._send(self._accept(*json.loads(line)))
        else:
            self._journal.unlink(missing_ok=True)

    def log(self, values: Mapping[str, float], step: int) -> None:
        entry = {valid_key(key): float(value) for key, value in values.items()}, int(step), int(time.time() * 1000)
        with self._lock:
            self._send(self._accept(*entry))
            with self._journal.open("a") as journal:
                journal.write(f"\n{json.dumps(entry)}")

    def _accept(self, values: Mapping[str, float], step: int, timestamp: int) -> list[Metric]:
        accepted = []
        for key, value in values.items():
            known = self.history.setdefault(key, {})
            if step > next(reversed(known), -1):
                known[step] = value
                accepted.append(Metric(key, value, timestamp, step))
        return accepted


class SystemSampler:
    """MLflow's system metrics. Its own monitor thread logs nothing for ten seconds, and stops at the first outage."""

    def __init__(self) -> None:
        self._monitors: list[BaseMetricsMonitor] = [CPUMonitor(), DiskMonitor()]
        with suppress(Exception):  # It needs nvidia-ml-py and a driver.
            self._monitors.append(GPUMonitor())
        psutil.cpu_percent()

    def sample(self) -> dict[str, float]:
        readings = {"process_memory_megabytes": psutil.Process().memory_info().rss / 1e6}
        for monitor in self._monitors:
            monitor.collect_metrics()
            readings |= monitor.aggregate_metrics()
            monitor.clear_metrics()
        return {f"system/{name}": value for name, value in readings.items()}
