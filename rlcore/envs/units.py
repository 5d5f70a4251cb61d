"""Brings observations in tiny units, or on a large offset, to where float32 and a normaliser can tell them apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlcore.policy.interface import Units
from rlcore.policy.specs import elementwise

TINY = 1e-3
"""Below this range, the epsilon of a running normalisation begins to matter."""
FAR = 1e3
"""An offset of so many times its range leaves a value only four of float32's seven digits."""

_ROUNDING = 1e-14
"""Beside ordinary values, a range below this is rounding error."""
_LARGE_CONSTANT = 1e6


def units_for(samples: Mapping[str, Sequence[np.ndarray]]) -> Units:
    """An offset and a scale for each state that needs them. Its other elements stay as they are."""
    units = {}
    for name, rows in samples.items():
        if not (finite := [row for row in rows if np.isfinite(row).all()]):
            continue
        low, high = np.min(finite, 0), np.max(finite, 0)
        centre, span = low / 2 + high / 2, high / 2 - low / 2
        varies = span > (_ROUNDING if span.max() >= TINY else 0)
        is_far = np.abs(centre) > np.where(varies, FAR * span, _LARGE_CONSTANT)
        is_far &= np.abs(centre) < 1e30
        is_tiny = varies & (span < TINY)
        if (needs := is_far | is_tiny).any():
            units[name] = elementwise(np.where(needs, centre, 0)), elementwise(np.where(needs & varies, span, 1))
    return units
