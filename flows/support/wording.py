"""Numbers and names as people read them."""

import re


def number(value: float) -> str:
    """A return, with as many decimals as help."""
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def minute(time: str) -> str:
    """An ISO time in UTC, to the minute."""
    return f"{time[:16].replace('T', ' ')} UTC"


def escaped(value: object) -> str:
    """Keeps users' names text where Prefect and MLflow render Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#&~])", r"\\\1", " ".join(str(value).split()))
