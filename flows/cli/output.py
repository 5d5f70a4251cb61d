"""What commands print: the result on standard output, and everything else on standard error."""

import io
import json
import logging
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from flows.support.startup import silence_libraries
from rlcore.secrets.redaction import redact_text


@dataclass
class Failure(Exception):
    """An error that ends a command. If it is raised from another error, that error's message is shown with `run_id`."""

    message: str = ""
    exit_code: int = 1
    run_id: str | None = None
    details: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)
    """The partial results, for `--json`."""


class Output(logging.Handler):
    """The terminal. As a logging handler, it shows each of our notices once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._json: TextIO | None = None
        self._shown: set[str] = set()

    def open(self, as_json: bool) -> None:
        """Take over the process's output."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace", line_buffering=True)
        if as_json:  # Redirect the file descriptors, since C code and worker processes print too.
            self._json = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        for name in ("rlcore", "flows"):
            logging.getLogger(name).addHandler(self)
            logging.getLogger(name).propagate = False
        silence_libraries(self.notice)

    def emit(self, record: logging.LogRecord) -> None:
        self.notice(record.getMessage())

    def notice(self, message: str) -> None:
        if message not in self._shown:
            self._shown.add(message)
            self.console.print(Text.assemble(("note: ", "yellow"), redact_text(message)))

    def result(
        self, data: Mapping[str, Any], rows: Sequence[tuple[str, str]], above: Sequence[RenderableType] = ()
    ) -> None:
        """Print `data` as JSON under `--json`, and otherwise the tables `above` and the labelled `rows`, unwrapped."""
        if self._json:
            self._print_json(data)
        else:
            self.show(rows, above)

    def show(self, rows: Sequence[tuple[str, str]], above: Sequence[RenderableType] = ()) -> None:
        console, width = Console(soft_wrap=True), max(len(label) for label, _ in rows)
        for part in above:
            (console if console.is_terminal else Console(width=200)).print(part, soft_wrap=isinstance(part, Text))
        for label, value in rows:
            console.print(Text.assemble((label.ljust(width + 2), "bold"), value))

    def failure(self, failure: Failure) -> None:
        message = redact_text(failure.message)
        if failure.details:
            self.console.print(redact_text(failure.details), style="dim", end="")
        self.console.print(Text.assemble(("error: ", "bold red"), message))
        if failure.run_id:
            self.console.print(f"To go on from the latest checkpoint: rlcore resume {failure.run_id}")
        if self._json:
            self._print_json({**failure.data, "error": message, "run_id": failure.run_id})

    def _print_json(self, data: Mapping[str, Any]) -> None:
        print(json.dumps(_finite(data), allow_nan=False), file=self._json, flush=True)


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(rows: Sequence[Mapping[str, str]], text_columns: int) -> Table:
    """The first `text_columns` columns hold text, which may wrap, and the rest numbers. Empty columns are left out."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    for heading in headings:
        is_text = heading in list(rows[0])[:text_columns]
        shown.add_column(heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows:
        shown.add_row(*(Text(row[heading]) for heading in headings))
    return shown


def view_rows(view_url: str, is_served: bool) -> list[tuple[str, str]]:
    """The links to an experiment in MLflow."""
    links = [("All runs", view_url), ("Curves", f"{view_url}&compareRunsMode=CHART")]
    return links if is_served else [*links, ("To open them", "rlcore up")]


output = Output()
