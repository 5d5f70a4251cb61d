"""Reduces the numbers in an environment's `info` over each episode."""

import logging
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from rlcore.config.metrics import MAX_METRICS
from rlcore.secrets.redaction import is_secret

logger = logging.getLogger("rlcore")

_MAX_REMEMBERED = 1000
"""Beyond this many keys, an episode ignores new ones. An `info` with a key for each order would grow without end."""
_REDUCERS: dict[str, Callable[[float, float], float]] = {
    "last": lambda _, new: new,
    "sum": operator.add,
    "mean": operator.add,
    "min": lambda old, new: new if new < old or math.isnan(new) else old,
    "max": lambda old, new: new if new > old or math.isnan(new) else old,
}


def _as_number(value: Any) -> float | None:
    """None unless `value` is a number, a bool, or an array with a single one."""
    with suppress(Exception):  # `info` may hold anything.
        if isinstance(value, float | int | Real | Decimal):
            return float(value)
        if hasattr(value, "__array__") and (array := np.asarray(value)).size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    return None


def _numbers(info: Mapping[Any, Any], prefix: str = "", depth: int = 3) -> dict[str, float]:
    """The numbers in `info`, with the keys of nested dicts joined by `/`."""
    found: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            found |= _numbers(value, f"{prefix}{key}/", depth - 1) if depth else {}
        elif (number := _as_number(value)) is not None:
            found[f"{prefix}{key}"] = number
    return found


def look_up(info: Any, name: str) -> float | None:
    if name in info:
        return _as_number(info[name])
    return _numbers(info).get(name) if "/" in name or not name.isidentifier() else None


class EpisodeMetrics:
    """The metrics of one episode so far. `reductions` has the `reduce` of each declared metric.

    The `info` of the reset counts only for a last value: it has no step whose amount it could hold.
    """

    def __init__(self, reductions: Mapping[str, str], reset_info: Mapping[Any, Any]) -> None:
        self._reductions, self._latest = reductions, dict(reset_info)
        first = {name: look_up(reset_info, name) for name, kind in reductions.items() if kind == "last"}
        self._reduced = {name: (value, 1) for name, value in first.items() if value is not None}
        self._counted: list[float] = []

    def add(self, info: Mapping[Any, Any]) -> None:
        """This runs at every step, so the keys that are not declared are read only at the episode's end."""
        latest = self._latest
        latest.update(info if len(latest) < _MAX_REMEMBERED else {k: v for k, v in info.items() if k in latest})
        for name, kind in self._reductions.items():
            if (value := look_up(info, name)) is not None:
                old, count = self._reduced.get(name, (value, 0))
                self._reduced[name] = _REDUCERS[kind](old, value) if count else value, count + 1

    def costs(self, names: Sequence[str]) -> list[float]:
        """By how much each of these declared metrics has grown since the previous call."""
        totals = [self._reduced.get(name, (0.0, 0))[0] for name in names]
        before, self._counted = self._counted or [0.0] * len(names), totals
        return [new - old if math.isfinite(new - old) else 0.0 for new, old in zip(totals, before, strict=True)]

    def values(self) -> dict[str, float]:
        """A metric that `info` has not held in this episode is left out."""
        declared = {
            name: value / count if self._reductions[name] == "mean" else value
            for name, (value, count) in self._reduced.items()
        }
        others = _numbers(self._latest).items() if self._latest else ()
        hidden = {*self._reductions, "TimeLimit.truncated"}
        return declared | {name: x for name, x in others if name not in hidden and not _is_secret(name, x)}


def _is_secret(name: str, value: float) -> bool:
    return value.is_integer() and is_secret(name, int(value))


class MetricNames:
    """The metrics that are logged: the declared ones, and then others as they appear, up to `MAX_METRICS` in all."""

    def __init__(self, declared: Iterable[str]) -> None:
        self.names, self._has_warned = dict.fromkeys(declared), False

    def select(self, metrics: Mapping[str, float]) -> dict[str, float]:
        for name in metrics:
            if name in self.names or len(self.names) < MAX_METRICS:
                self.names[name] = None
            elif not self._has_warned:
                self._has_warned = True
                logger.warning(f"Only {MAX_METRICS} of the numbers in info are logged. Those under `metrics` go first.")
        return {name: value for name, value in metrics.items() if name in self.names}
