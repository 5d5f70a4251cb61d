"""Formats numbers, times and names for display."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime


def number(value: float) -> str:
    """One decimal from 10 upwards, and three significant digits below that."""
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(number, interval or ()))


def figures(metrics: Mapping[str, float], most: int = 6) -> str:
    """The first metrics on one line."""
    return ", ".join(f"{name[:40]} {number(value)}" for name, value in list(metrics.items())[:most])


def minute(time: str) -> str:
    """An ISO time in UTC, to the minute."""
    return f"{time[:16].replace('T', ' ')} UTC"


def age(time: str) -> str:
    """How long ago an ISO time was, in its largest unit."""
    seconds = max(0.0, (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds())
    unit, size = next(each for each in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= each[1])
    return f"{int(seconds / (size or 1))} {unit}"


def escaped(value: object) -> str:
    """Escape a user's text for the places where Prefect and MLflow render Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#&~])", r"\\\1", " ".join(str(value).split()))
