"""Measures which share of a long `rlcore train` goes to tracking and orchestration.

    python -m benchmarks.overhead [--steps 4M]

Choose enough steps for about two minutes. The overhead is the time between the first update and the last checkpoint
that the trainer does not spend learning, evaluating or saving. It is measured within one run, because the times of two
runs differ by more than the overhead. Uploads and Prefect's server run on another core, and are not counted. The exit
code is 1 if the overhead is above 3%.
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
_TRAINERS_OWN = ("_train", "select", "save")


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
    print(f"Tracking and orchestration took {rest:.1f} s of {whole:.0f} s: {rest / whole:.1%} (limit {TARGET:.0%}).")
    return int(rest > TARGET * whole)


if __name__ == "__main__":
    sys.exit(main())
