"""Divides a run's rollouts into calls of the training core. That decides when it can report and stop, and no result."""

import math

from rlcore.progress import REPORTS
from rlcore.training.core import TrainingCore

CALL_SECONDS = 0.25
"""A compiled call takes as many rollouts as fit into about this time, so a request to stop does not wait longer."""
_SECONDS_AHEAD = 1.0


class Pace:
    """Positions in the run are counted in rollouts."""

    def __init__(self, core: TrainingCore) -> None:
        self._core, self._total = core, core.settings.training.steps // core.schedules.rollout_size
        self._report_every, self._seconds_per_rollout = max(1, round(self._total / REPORTS)), math.inf

    def end_after(self, steps: int | None) -> int:
        """The position after so many more steps, or with None at the end of the budget."""
        wanted = self._total if steps is None else math.ceil(steps / self._core.schedules.rollout_size)
        return min(self._core.counters.rollouts + wanted, self._total)

    def next_report(self, position: int, end: int) -> int:
        return min(end, position + self._report_every - position % self._report_every)

    def _size(self, position: int, end: int) -> int:
        fitting = max(1, int(CALL_SECONDS / self._seconds_per_rollout))
        return min(fitting, self.next_report(position, end) - position, self._core.max_rollouts)

    def next_call(self, end: int) -> int:
        """The rollouts of the next call. It is the one that has been begun, unless that would go past `end`."""
        position, begun = self._core.counters.rollouts, self._core.calls_ahead
        return begun[0] if begun and position + begun[0] <= end else self._size(position, end)

    def has_taken(self, rollouts: int, seconds: float) -> None:
        self._seconds_per_rollout = max(seconds, 1e-9) / rollouts

    def work_ahead(self, end: int) -> None:
        """Keep calls on the way to `end` running in the background, if the core can."""
        core = self._core
        while core.counters.rollouts + (ahead := sum(core.calls_ahead)) < end:
            is_enough = ahead and ahead * self._seconds_per_rollout > _SECONDS_AHEAD
            if is_enough or not core.begin_call(self._size(core.counters.rollouts + ahead, end)):
                return
