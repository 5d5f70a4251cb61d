"""Formats numbers, times and names for display."""

import re


def number(value: float) -> str:
    """One decimal from 10 upwards, and three significant digits below that."""
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def minute(time: str) -> str:
    """An ISO time in UTC, to the minute."""
    return f"{time[:16].replace('T', ' ')} UTC"


def escaped(value: object) -> str:
    """Escape a user's text for the places where Prefect and MLflow render Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#&~])", r"\\\1", " ".join(str(value).split()))
