"""The statistical tests behind promotion and monitoring."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Sample:
    """Summary statistics of the returns of some episodes."""

    mean: float
    std: float
    count: int

    @classmethod
    def of(cls, returns: Sequence[float] | np.ndarray) -> Self:
        return cls(float(np.mean(returns)), float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0, len(returns))


def paired_interval(challenger: Sequence[float], champion: Sequence[float], confidence: float) -> tuple[float, float]:
    """An interval for the mean of challenger - champion, whose returns come from the same episodes.

    It is Student's, widened on the side where skewed differences make that too short: a challenger that mostly wins a
    little and rarely loses a lot looks better than it is in most samples. The shift is Johnson's (1978) correction.
    """
    from scipy.special import stdtrit

    differences = np.subtract(challenger, champion)
    sample = Sample.of(differences)
    error, quantile = sample.std / math.sqrt(sample.count), float(stdtrit(sample.count - 1, (1 + confidence) / 2))
    skew = float(np.mean(((differences - sample.mean) / sample.std) ** 3)) if sample.std > 0 else 0.0
    shift = skew * (1 + 2 * quantile**2) / (6 * math.sqrt(sample.count))
    return sample.mean - error * (quantile - min(shift, 0)), sample.mean + error * (quantile + max(shift, 0))


def shift_p_value(before: Sample, after: Sample) -> float:
    """The two-sided p-value for a change in the mean: the larger of those of Welch's and the pooled t-test.

    A short baseline can miss rare bad episodes altogether, and Welch's test alone would then trust it too much.
    """
    from scipy.stats import ttest_ind_from_stats

    if before.std == after.std == 0:
        return float(math.isclose(before.mean, after.mean, rel_tol=1e-6))
    numbers = before.mean, before.std, before.count, after.mean, after.std, after.count
    kinds = (False, True) if min(before.count, after.count) > 1 else (True,)  # One episode has no variance of its own.
    return max(float(ttest_ind_from_stats(*numbers, equal_var=pooled).pvalue) for pooled in kinds)
