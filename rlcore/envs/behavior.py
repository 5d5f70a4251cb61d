"""How an environment responds to seeds and to other copies of itself, which decides how rlcore runs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Literal, Self

from rlcore.envs.variables import Variables

Episodes = Literal["seeded", "fixed", "noisy", "by reset", "by step"]
Copies = Literal["independent", "one per process", "only one"]

_OUTLIERS, _LONG_WAIT = 3, 0.1
_LEAST_SHARE_SECONDS = 0.00075
_NOTES = {
    "one per process": "Copies of this environment interfere with each other, so each runs in its own process.",
    "only one": "Only one copy of this environment works at a time, so it is used for both training and evaluation.",
    "by reset": "Each reset of this environment starts the next episode of a sequence, whatever the seed. So its "
    "copies skip ahead to different episodes, and evaluation plays them in order.",
    "by step": "Each episode of this environment continues from its earlier steps, whatever the seed. So by default "
    "one copy trains, and evaluation plays the episodes in order.",
}


@dataclass(frozen=True)
class StepTime:
    """The time of a typical step. It decides where copies run, and never what they return."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0

    @classmethod
    def of(cls, samples: Sequence[tuple[float, float]]) -> Self:
        """From the seconds and the CPU seconds of some steps. The slowest few may have compiled code, and do not count.

        On a busy machine, some steps wait briefly for a core. So only the usual wait and long ones count.
        """
        if not (kept := sorted(samples)[:-_OUTLIERS]):
            return cls()
        cpu, waits = fmean(map(min, kept)), [max(seconds - cpu_seconds, 0) for seconds, cpu_seconds in kept]
        return cls(cpu + median(waits) + fmean(wait * (wait > _LONG_WAIT) for wait in waits), cpu)

    @property
    def is_slow(self) -> bool:
        """Whether workers gain more than they cost. All copies can wait at once, but computing needs a core."""
        return self.seconds - self.cpu_seconds >= 0.002 or self.seconds >= 0.005

    def shares(self, count: int) -> int:
        """Among how many processes to divide quicker copies. Each must have more to do than its messages cost."""
        return min(count, int(count * self.cpu_seconds / _LEAST_SHARE_SECONDS))


@dataclass(frozen=True)
class Behavior:
    """What `rlcore.envs.probe` has found. The defaults describe a well-behaved environment."""

    episodes: Episodes = "seeded"
    """What determines an episode, apart from the actions:

    - `seeded`: the seed passed to `reset`.
    - `fixed`: nothing. Two different seeds gave the same episode.
    - `noisy`: randomness that the seed does not control.
    - `by reset`: the number of earlier resets, as when each reset loads the next day of a data set.
    - `by step`: the earlier steps, as when each step reads the next row of a time series.
    """
    copies: Copies = "independent"
    """How many copies can exist at once without interfering with each other."""
    copies_differ: bool = False
    """The constructor draws random numbers, so two copies differ even when they are reset with the same seed."""
    draws: bool = False
    """The environment uses random numbers. If its episodes are `fixed`, it must be setting a constant seed itself."""
    can_reset_twice: bool = True
    """`reset` can be called twice without a step in between."""
    step_time: StepTime = field(default=StepTime(), compare=False)
    may_move: bool = field(default=False, compare=False)
    """Nothing speaks against workers that the user has not asked for, although none has been tried."""
    worker_bytes: int | None = field(default=None, compare=False)
    """The memory of a worker with one copy. It is set if one has been tried, and gave the same results."""
    variables: Variables | None = field(default=None, compare=False, repr=False)
    """With `worker_bytes`: the global and class variables that the worker had too."""

    @property
    def is_reproducible(self) -> bool:
        """Whether a seed always gives the same episode, regardless of the episodes played before."""
        return self.episodes in ("seeded", "fixed")

    @property
    def notes(self) -> list[str]:
        """A message to the user for each finding that changes how the environment is run."""
        return [_NOTES[finding] for finding in (self.copies, self.episodes) if finding in _NOTES]
