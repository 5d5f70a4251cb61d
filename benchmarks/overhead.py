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
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

from benchmarks.clock import Spans, clocking, total
from benchmarks.command import variables

TARGET = 0.03
_TRAINERS_OWN = ("_advance", "evaluate", "save")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", default="4M")
    steps = parser.parse_args().steps
    spans = Spans()
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, variables(Path(home)), clear=True))

        from flows import cli
        from rlcore import Trainer

        for name in _TRAINERS_OWN:
            stack.enter_context(clocking(Trainer, name, spans))
        stack.enter_context(mock.patch.object(sys, "argv", ["rlcore", "train", "CartPole-v1", "--steps", steps]))
        try:
            with redirect_stdout(sys.stderr):
                cli.main()
        except SystemExit as ended:
            if ended.code:
                raise
    whole = spans[-1][1] - spans[0][0]
    rest = whole - total(spans)
    print(f"Tracking and orchestration took {rest:.1f} s of {whole:.0f} s: {rest / whole:.1%}, against {TARGET:.0%}.")
    return int(rest > TARGET * whole)


if __name__ == "__main__":
    sys.exit(main())
