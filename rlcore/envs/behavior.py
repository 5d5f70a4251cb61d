"""How the copies of an environment behave, and what follows for the way in which they are run."""

from dataclasses import dataclass
from typing import Literal

Episodes = Literal["seeded", "fixed", "noisy", "by reset", "by step"]


@dataclass(frozen=True)
class Behavior:
    """What `rlcore.envs.probe` has found. The defaults describe a well-behaved environment."""

    episodes: Episodes = "seeded"
    """What decides an episode:

    - `seeded`: the seed.
    - `fixed`: nothing that was seen, as two seeds gave the same one.
    - `noisy`: chance that no seed fixes.
    - `by reset`: the copy's earlier resets, as when each moves on to the next day of the data.
    - `by step`: the copy's earlier steps.
    """
    copies: Literal["independent", "one per process", "only one"] = "independent"
    copies_differ: bool = False
    """Each copy draws something when it is built, so two differ under the same seed."""
    draws: bool = False
    """It uses random numbers. With `fixed` episodes, that means that it sets the same seed every time."""
    resets_twice: bool = True
    """`reset` can follow `reset`."""

    @property
    def repeats(self) -> bool:
        """Whether a seed gives the same episode whatever the copy has played before."""
        return self.episodes in ("seeded", "fixed")

    @property
    def notes(self) -> list[str]:
        """A line for each habit that changes how the environment is run."""
        found = [_COPIES.get(self.copies), _EPISODES.get(self.episodes)]
        return [note for note in found if note]


_COPIES = {
    "one per process": "Copies of this environment disturb each other in one process, so each gets its own.",
    "only one": "Only one copy of this environment works at a time, so that one both trains and is scored.",
}
_EPISODES = {
    "by reset": (
        "This environment moves on to another episode at each reset, whatever the seed. So its copies skip ahead to "
        "different episodes, and evaluation plays them in order."
    ),
    "by step": (
        "This environment's episodes follow on from its earlier steps, whatever the seed. So by default one copy "
        "trains, and evaluation plays the episodes in order."
    ),
}
