"""Measures how much of a long `rlcore train` goes to tracking and orchestration.

    python -m benchmarks.overhead [--steps 4M]

Choose steps for about two minutes. The share is of the time from the first update to the last checkpoint: all that is
not the trainer's learning, evaluating and saving. Both come from one run, as two runs differ by more than the target.
Uploads and Prefect's server work on another core meanwhile, which is not counted. The exit code is 1 if the target is
missed.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.command import variables

TARGET = 0.03
_TRAINERS_OWN = ("_advance", "evaluate", "save")


def clocked(method: Callable[..., Any], spans: list[tuple[float, float]]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments, **keywords)
        spans.append((started, time.perf_counter()))
        return result

    return call


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", default="4M")
    steps = parser.parse_args().steps
    spans: list[tuple[float, float]] = []
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, variables(Path(home)), clear=True))

        from flows import cli
        from rlcore import Trainer

        for name in _TRAINERS_OWN:
            stack.enter_context(mock.patch.object(Trainer, name, clocked(getattr(Trainer, name), spans)))
        stack.enter_context(mock.patch.object(sys, "argv", ["rlcore", "train", "CartPole-v1", "--steps", steps]))
        try:
            with redirect_stdout(sys.stderr):
                cli.main()
        except SystemExit as ended:
            if ended.code:
                raise
    whole = spans[-1][1] - spans[0][0]
    rest = whole - sum(end - start for start, end in spans)
    print(f"Tracking and orchestration took {rest:.1f} s of {whole:.0f} s: {rest / whole:.1%}, against {TARGET:.0%}.")
    return int(rest > TARGET * whole)


if __name__ == "__main__":
    sys.exit(main())
