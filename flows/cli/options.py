"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rlcore.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNITS = "s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?"

Target = Annotated[
    str,
    Argument(
        metavar="TARGET",
        help="An experiment file, a Gymnasium id, module:Id, module:Class or file.py:Class.",
        show_default=False,
    ),
]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="NAME for its champion, NAME@alias, NAME/3 or a model URI.", show_default=False),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting of the experiment. Can be repeated."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
"""`main` acts on this flag before the command line is parsed, so that usage errors are JSON too."""
Agent = Annotated[str | None, Option(metavar="TYPE", help="The algorithm. By default rlcore chooses one.")]
Steps = Annotated[str | None, Option(metavar="N", help="A run's budget in environment steps, such as 100k.")]
Seed = Annotated[str | None, Option(metavar="S", help="Fixes training and evaluation. By default 0.")]
Seeds = Annotated[int | None, Option(metavar="K", min=1, max=1000, help="The number of runs, from --seed upwards.")]
ExperimentName = Annotated[str | None, Option(help="The MLflow experiment and registered model.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Train on this running Ray cluster, as HOST:PORT.")]
Parallel = Annotated[str | None, Option(metavar="N", help="The most runs at a time. By default as many as fit.")]
Name = Annotated[str, Argument(metavar="NAME", help="An experiment that has a registered model.", show_default=False)]


def require_html(out: Path | None) -> None:
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out: the page replaces this file, so its name must end in .html, unlike {out}")


def read_seconds(text: str, unit: str = "s") -> float | None:
    """A time such as 30m or 6 hours. A bare number is in `unit`."""
    match = re.fullmatch(rf"(\d{{1,7}}(?:\.\d+)?)\s*({_UNITS})?", text.strip().lower())
    return float(match[1]) * _SECONDS[(match[2] or unit)[0]] if match else None


def read_steps(text: str | None) -> int | None:
    """The number in `--steps`."""
    from rlcore.config.base import read_number

    steps = read_number(text)
    if text is not None and not (isinstance(steps, int) and 0 < steps < 2**63):
        raise InputError(f"--steps: expected a whole number above 0, such as 200k, not {text!r}")
    return steps
