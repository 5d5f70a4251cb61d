"""Chooses a run's best policy, within a budget of environment steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlcore.evaluation.episodes import Evaluation

FEWEST_EPISODES = 3
"""A round whose share of the budget pays for fewer is passed over, and leaves its share to the later ones."""
SAMPLING_SHARE = 0.1
"""Of the budget, kept for finding out whether the best policy would do better if it sampled."""


@dataclass(frozen=True)
class Selection:
    """What the choice rests on so far."""

    steps: int = 0
    """Spent on it."""
    best_returns: tuple[float, ...] = ()
    """Of the best policy, on the first selection episodes."""
    longest: int = 0
    """The longest episode of the latest evaluation."""
    sums: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The count, return and length of the training episodes that have ended in this round."""
    train_return: float | None = None
    train_length: float | None = None
    """Their means in the latest round in which any ended."""

    def after_round(self) -> "Selection":
        count, total, length = self.sums
        if not count:
            return self
        return replace(self, sums=(0.0, 0.0, 0.0), train_return=total / count, train_length=length / count)


class Allowance(NamedTuple):
    episodes: int
    max_steps: int


def allowance(left: int, rounds: int, length: float, wanted: int) -> Allowance | None:
    """What this round may play, of `left` steps for it and the other `rounds` - 1, if episodes have this `length`.

    Episodes may turn out longer. A round before the last spends at most half, so that the last can still be compared.
    """
    episodes = min(wanted, int(left / (rounds * max(length, 1))))
    if episodes < (min(FEWEST_EPISODES, wanted) if rounds > 1 else 1):
        return None
    return Allowance(episodes, left // min(rounds, 2) // episodes)


def is_as_good(result: Evaluation, best_returns: tuple[float, ...], best_return: float) -> bool:
    """On the episodes that both have played. A checkpoint of format version 1 may have only the best one's mean."""
    if not (shared := min(len(result.distinct_returns), len(best_returns))):
        return result.mean >= best_return
    return bool(np.mean(result.distinct_returns[:shared]) >= np.mean(best_returns[:shared]))
