"""Statistical tests on the returns and metrics of episodes, for the gate and the monitor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

Interval = tuple[float, float]

_UNSEEN_TAIL = 3
"""If one tail of a sample is longer than the other, one more value is supposed, this many times that difference from
the median. 3 is the least whole number that keeps false passes under 5% for exponential losses in 1 of 20 episodes."""


@dataclass(frozen=True)
class Sample:
    """A summary of the returns of some episodes."""

    mean: float
    std: float
    count: int

    @classmethod
    def of(cls, returns: Sequence[float] | np.ndarray) -> Self:
        return cls(float(np.mean(returns)), float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0, len(returns))


def paired_interval(
    challenger: Sequence[float], champion: Sequence[float], confidence: float, size: float | None = None
) -> Interval:
    """A confidence interval for the mean of challenger - champion, whose returns come from the same episodes.

    `size` is how many independent episodes they are worth.
    """
    return _interval(np.subtract(challenger, champion), confidence, size or len(challenger))


def mean_interval(values: Sequence[float], confidence: float, size: float | None = None) -> Interval:
    """A confidence interval for the mean of a metric. For values that are all 0 or 1, it is Clopper and Pearson's."""
    array, size = np.array(values, float), size or len(values)
    if set(values) <= {0, 1}:
        return -_gaffke_bound(-array, 0, confidence, size) + 0.0, _gaffke_bound(array, 1, confidence, size)
    low, high = _interval(array, confidence, size)
    return max(low, 0.0) if array.min() == 0 else low, high  # A count or an amount has no mean below 0.


def _interval(values: np.ndarray, confidence: float, size: float) -> Interval:
    if values.min() == values.max():
        return float(values[0]), float(values[0])
    return -_upper_bound(-values, confidence, size), _upper_bound(values, confidence, size)


def _upper_bound(values: np.ndarray, confidence: float, size: float) -> float:
    """Student's bound on the mean, raised if the values have a long upper tail.

    Most samples hold too little of such a tail. So a policy that mostly wins a little and rarely loses a lot would look
    better than it is. Johnson's (1978) correction covers a moderate skew, and Gaffke's bound covers rare, large values.
    """
    from scipy.special import stdtrit

    sample, median = Sample.of(values), float(np.median(values))
    quantile = float(stdtrit(size - 1, (1 + confidence) / 2))
    skew = float(np.mean(((values - sample.mean) / sample.std) ** 3)) if sample.std > 0 else 0.0
    shift = max(skew, 0) * (1 + 2 * quantile**2) / (6 * math.sqrt(size))
    johnson = sample.mean + sample.std / math.sqrt(size) * (quantile + shift)
    longer_by = max((values.max() - median) - (median - values.min()), 0)
    return max(johnson, _gaffke_bound(values, median + _UNSEEN_TAIL * longer_by, confidence, size))


def _gaffke_bound(values: np.ndarray, unseen: float, confidence: float, size: float) -> float:
    """Gaffke's (2005) upper bound: a quantile of the mean of `values` and `unseen`, under uniform Dirichlet weights.

    That distribution is replaced by the beta distribution with the same range, mean and variance.
    """
    from scipy.special import betaincinv

    least, most = min(float(values.min()), unseen), max(float(values.max()), unseen)
    unit, extra = ((each - least) / (most - least or 1) for each in (values, unseen))
    mean, square = ((size * float(np.mean(unit**power)) + extra**power) / (size + 1) for power in (1, 2))
    if square <= mean**2:
        return most
    total = mean * (1 - mean) * (size + 2) / (square - mean**2) - 1
    return least + (most - least) * float(betaincinv(mean * total, (1 - mean) * total, (1 + confidence) / 2))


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
