"""Reports the progress of an agent in the user's own loop."""

import time
from collections.abc import Callable

import numpy as np

from rlcore.collectors.base import MetricTable
from rlcore.errors import InputError
from rlcore.progress import MetricsAccumulator, Progress
from rlcore.training.core import TrainingCore


class Reporter:
    """Gathers metrics between reports, while `Agent.watch` has a callback."""

    def __init__(self, core: TrainingCore) -> None:
        self._core, self._every = core, 1
        self._on_progress: Callable[[Progress], object] | None = None
        self._reset()

    def watch(self, on_progress: Callable[[Progress], object] | None, every: int) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f"every must be a whole number of steps, not {every!r}.")
        if self._on_progress and self._core.counters.timesteps > self._reported_steps:
            self._report(self._on_progress)
        self._on_progress, self._every = on_progress, every
        self._reset()

    def add_episode(self, total: float, length: int) -> None:
        if self._on_progress:
            self._accumulator.add_episode(total, length)

    def add_update(self, metrics: MetricTable) -> None:
        if self._on_progress:
            self._accumulator.add(metrics, {}, 0, 0.0)

    def report_if_due(self) -> None:
        if self._on_progress and self._core.counters.timesteps // self._every > self._reported_steps // self._every:
            self._report(self._on_progress)

    def _reset(self) -> None:
        self._accumulator = MetricsAccumulator()
        self._reported_steps, self._reported_at = self._core.counters.timesteps, time.perf_counter()

    def _report(self, on_progress: Callable[[Progress], object]) -> None:
        accumulator, schedules = self._accumulator, self._core.schedules
        values = {name: np.array([schedules.value(name)]) for name in {*schedules.scheduled, *schedules.overrides}}
        steps = self._core.counters.timesteps - self._reported_steps
        accumulator.add({}, values, steps, time.perf_counter() - self._reported_at)
        self._reset()
        on_progress(self._core.progress(accumulator))
