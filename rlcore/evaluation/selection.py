"""Selects a run's best policy by evaluating after each round of training, within a budget of environment steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlcore.evaluation.episodes import Evaluation

_MIN_EPISODES = 3
"""If a round's share of the budget pays for fewer episodes, its evaluation is skipped and later rounds get more."""
SAMPLING_SHARE = 0.1
"""The fraction of the budget reserved for testing whether the best policy does better with sampled actions."""


@dataclass(frozen=True)
class Selection:
    """The state of the selection so far. It is saved in checkpoints."""

    steps: int = 0
    """The environment steps spent on selection."""
    best_returns: tuple[float, ...] = ()
    """The returns of the best policy on the first selection episodes."""
    longest: int = 0
    """The length of the longest episode in the latest evaluation."""
    sums: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The number, total return and total length of the training episodes that have ended in this round."""
    train_return: float | None = None
    train_length: float | None = None
    """The mean return and length of training episodes, from the latest round in which any ended."""

    def after_round(self) -> "Selection":
        count, total, length = self.sums
        if not count:
            return self
        return replace(self, sums=(0.0, 0.0, 0.0), train_return=total / count, train_length=length / count)


class Allowance(NamedTuple):
    episodes: int
    max_steps: int


def allowance(steps_left: int, rounds_left: int, length: float, max_episodes: int) -> Allowance | None:
    """The evaluation that this round can afford if episodes have this `length`, or None to skip it.

    Episodes may turn out longer, so `max_steps` caps them: every round but the last leaves at least half of the steps.
    """
    episodes = min(max_episodes, int(steps_left / (rounds_left * max(length, 1))))
    if episodes < (min(_MIN_EPISODES, max_episodes) if rounds_left > 1 else 1):
        return None
    return Allowance(episodes, steps_left // min(rounds_left, 2) // episodes)


def is_as_good(result: Evaluation, best_returns: tuple[float, ...], best_return: float) -> bool:
    """Compare on the episodes that both policies have played. Format version 1 may have stored only the best mean."""
    if not (shared := min(len(result.distinct_returns), len(best_returns))):
        return result.mean >= best_return
    return bool(np.mean(result.distinct_returns[:shared]) >= np.mean(best_returns[:shared]))
