"""Reports the progress of an agent in the user's own loop."""

import time
from collections.abc import Callable

import numpy as np

from rlcore.collectors.engine import Engine
from rlcore.collectors.interactive import InteractiveDriver
from rlcore.errors import InputError
from rlcore.progress import Progress, Window


class Reporter:
    """The driver gathers metrics only while somebody watches."""

    def __init__(self, engine: Engine, driver: InteractiveDriver, budget: int) -> None:
        self._engine, self._driver, self._budget = engine, driver, budget
        self._on_progress: Callable[[Progress], object] | None = None
        self._every, self._reported_steps, self._reported_at = 1, 0, 0.0

    def watch(self, on_progress: Callable[[Progress], object] | None, every: int) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f"every must be a whole number of steps, not {every!r}.")
        if self._on_progress and self._driver.clock.counters.timesteps > self._reported_steps:
            self._report(self._on_progress)
        self._on_progress, self._every = on_progress, every
        self._begin_window()

    def report_if_due(self) -> None:
        steps = self._driver.clock.counters.timesteps
        if self._on_progress and steps // self._every > self._reported_steps // self._every:
            self._report(self._on_progress)

    def _begin_window(self) -> None:
        self._driver.window = Window() if self._on_progress else None
        self._reported_steps, self._reported_at = self._driver.clock.counters.timesteps, time.perf_counter()

    def _report(self, on_progress: Callable[[Progress], object]) -> None:
        window, clock, counters = self._driver.window, self._driver.clock, self._driver.clock.counters
        assert window is not None
        schedules = {name: np.array([clock.value(name)]) for name in {*clock.schedules, *counters.overrides}}
        window.add({}, schedules, counters.timesteps - self._reported_steps, time.perf_counter() - self._reported_at)
        self._begin_window()
        metrics = window.metrics() | {"norm/weights": self._engine.weight_norm(), "train/episodes": counters.episodes}
        on_progress(Progress(counters.timesteps, self._budget, counters.episodes, counters.updates, metrics))
