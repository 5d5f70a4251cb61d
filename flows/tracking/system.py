"""Readings of the machine, under the names that MLflow's page of system metrics uses."""

from contextlib import suppress

import psutil
from mlflow.system_metrics.metrics.base_metrics_monitor import BaseMetricsMonitor
from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
from mlflow.system_metrics.metrics.disk_monitor import DiskMonitor
from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor


class SystemSampler:
    """Used instead of MLflow's monitor thread, which logs nothing for ten seconds and stops at the first outage."""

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
