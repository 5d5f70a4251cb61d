"""Statistics for comparing groups of runs, where each seed gives one score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # It imports `stats` on first use, which takes half a second.

MIN_SEEDS = 3
LEVEL = 0.04
"""The chance of naming a winner among equal groups. It is below 5% to allow for scores that are not normal."""
INTERVAL_SEEDS = 10


@dataclass(frozen=True)
class Verdict:
    kind: Literal["winner", "no detectable difference", "too few seeds", "nothing to compare", "limits broken"]
    winner: str | None
    why: str


def iqm(scores: Sequence[float] | np.ndarray, axis: int = 0) -> np.ndarray:
    """The interquartile mean: the mean of the middle half of the scores (Agarwal et al., 2021)."""
    ordered = np.sort(np.moveaxis(np.asarray(scores, float), axis, 0), axis=0)
    return np.asarray(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4].mean(0))


def iqm_interval(scores: Sequence[float] | np.ndarray) -> tuple[float, float] | None:
    """A distribution-free 95% interval of the IQM. None for too few seeds, which may all miss a frequent failure.

    The IQM is the mean of the quantiles from 25% to 75%. Each of them has exact binomial bounds, which are order
    statistics, and the interval averages those. They are taken at 96% because there are many. A bootstrap or Student's
    interval covers the true value far less often where runs either solve a task or fail at it.
    """
    if (count := len(scores)) < INTERVAL_SEEDS:
        return None
    ordered = np.sort(scores)
    below = scipy.stats.binom.ppf(0.02, count, np.linspace(0.25, 0.75, 51)).astype(int)
    ranks = np.maximum(below - 1, 0)
    return float(ordered[ranks].mean()), float(ordered[::-1][ranks].mean())


def chance_of_improvement(scores: Sequence[float], other: Sequence[float]) -> float:
    """The probability that a run of the first group beats one of the other. A tie counts half."""
    return float(scipy.stats.mannwhitneyu(scores, other, method="asymptotic").statistic) / (len(scores) * len(other))


def verdict(
    scores: Mapping[str, Sequence[float]], failures: Mapping[str, int] | None = None, chosen_from: int = 0
) -> Verdict:
    """The group with the highest IQM wins if its mean beats every other's in Welch's one-sided test.

    Any of k groups may lead by luck, so each test is at LEVEL / k. If these groups were picked from more, `chosen_from`
    is k. The leader's `failures` count as the worst score seen, so that settings that often diverge cannot win.
    """
    if len(scores) < 2:
        return Verdict("nothing to compare", None, "There is only one group." if scores else "No run has a score.")
    tested = {name: own for name, own in scores.items() if len(own) >= MIN_SEEDS}
    middle = {name: float(iqm(own)) for name, own in scores.items()}
    leader = max(scores, key=lambda name: (middle[name], name in tested))
    if leader not in tested or len(tested) < 2:
        lacking = f"{leader} leads with {len(scores[leader])}" if leader not in tested else f"only {leader} has as many"
        return Verdict("too few seeds", None, f"A group needs {MIN_SEEDS} finished seeds, and {lacking}.")
    failed = (failures or {}).get(leader, 0)
    own = [*tested[leader], *[min(map(min, scores.values()))] * failed]
    rivals = [name for name in tested if name != leader]
    values = _p_values(own, [tested[name] for name in rivals])
    count = max(len(scores), chosen_from)
    closest, p, level = rivals[int(values.argmax())], float(values.max()), LEVEL / count
    why = f"Against {closest}, p = {p:.2g}; among {count} groups a win takes p < {level:.2g}."
    if failed:
        why += f" Its {failed} failed seeds count as the worst score."
    if left_out := len(scores) - len(tested):
        why += f" {left_out} of the groups have under {MIN_SEEDS} seeds, and were not tested."
    if p < level:
        return Verdict("winner", leader, f"{leader} beats the others. {why}")
    return Verdict("no detectable difference", None, f"{leader} leads, but that may be luck. {why}")


def _p_values(own: Sequence[float], rivals: Sequence[Sequence[float]]) -> np.ndarray:
    """For each rival, the larger p-value of Welch's and the pooled test, as a few seeds may be close by chance."""
    mean, std, count = np.transpose([(np.mean(each), np.std(each, ddof=1), len(each)) for each in (own, *rivals)])
    std = np.maximum(std, 1e-6 * np.abs(mean).max() or 1.0)  # Scores that differ by rounding are equal.
    numbers = mean[0], std[0], count[0], mean[1:], std[1:], count[1:]
    tests = [
        scipy.stats.ttest_ind_from_stats(*numbers, equal_var=pooled, alternative="greater") for pooled in (False, True)
    ]
    return np.maximum(*(test.pvalue for test in tests))
