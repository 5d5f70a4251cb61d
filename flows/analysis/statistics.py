"""Statistical tests on episode returns, for the gate and the monitor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Sample:
    """A summary of the returns of some episodes."""

    mean: float
    std: float
    count: int

    @classmethod
    def of(cls, returns: Sequence[float] | np.ndarray) -> Self:
        return cls(float(np.mean(returns)), float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0, len(returns))


def paired_interval(challenger: Sequence[float], champion: Sequence[float], confidence: float) -> tuple[float, float]:
    """A confidence interval for the mean of challenger - champion, whose returns come from the same episodes.

    It is Student's interval, widened on one side by Johnson's (1978) correction for skew. Without that, a challenger
    that mostly wins a little and rarely loses a lot would look better than it is in most samples.
    """
    from scipy.special import stdtrit

    differences = np.subtract(challenger, champion)
    sample = Sample.of(differences)
    error, quantile = sample.std / math.sqrt(sample.count), float(stdtrit(sample.count - 1, (1 + confidence) / 2))
    skew = float(np.mean(((differences - sample.mean) / sample.std) ** 3)) if sample.std > 0 else 0.0
    shift = skew * (1 + 2 * quantile**2) / (6 * math.sqrt(sample.count))
    return sample.mean - error * (quantile - min(shift, 0)), sample.mean + error * (quantile + max(shift, 0))


def shift_p_value(before: Sample, current: Sample) -> float:
    """The two-sided p-value for a change in the mean: the larger of Welch's and the pooled t-test's.

    Welch's test alone would trust the low variance of a short baseline that happened to miss the rare bad episodes.
    """
    from scipy.stats import ttest_ind_from_stats

    if before.std == current.std == 0:
        return float(math.isclose(before.mean, current.mean, rel_tol=1e-6))
    numbers = before.mean, before.std, before.count, current.mean, current.std, current.count
    kinds = (False, True) if min(before.count, current.count) > 1 else (True,)  # Welch's test needs two episodes.
    return max(float(ttest_ind_from_stats(*numbers, equal_var=pooled).pvalue) for pooled in kinds)
