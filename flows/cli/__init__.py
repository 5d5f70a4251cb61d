"""The `rlcore` command. Commands import TensorFlow, Prefect and MLflow only after their input has been checked."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

import typer

from flows.cli import (
    comparing,
    housekeeping,
    models,
    project,
    retraining,
    scheduling,
    services,
    serving,
    training,
    tuning,
)
from flows.cli.output import Failure, output
from flows.support.home import full_disk
from rlcore import __version__
from rlcore.errors import InputError, RlcoreError

_EXIT_SECONDS = 10

app = typer.Typer(
    help="Train reinforcement learning agents, tracked with Prefect and MLflow.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Begin": (project.check, project.init, project.convert),
    "Train": (training.train, training.resume, comparing.compare, tuning.tune),
    "Use a model": (models.evaluate, models.replay, models.export, serving.serve),
    "Run unattended": (services.up, services.status, services.down, scheduling.schedule),
    "Retrain": (retraining.retrain, retraining.trigger, retraining.monitor),
    "Choose the champion": (retraining.promote, retraining.rollback, retraining.history),
    "Keep order": (housekeeping.list_, housekeeping.clean),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)


@app.callback(invoke_without_command=True)
def _without_command(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Show the version.")
) -> None:
    if version or context.invoked_subcommand is None:
        typer.echo(f"rlcore {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> None:
    """Exit with 0 for success, 2 for bad input and 1 for a run that failed or was interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # Imports and tracing make many objects and little garbage.
    arguments, sys.argv[1:] = sys.argv[1:], []  # The user's environment may parse a command line of its own.
    output.open(as_json="--json" in arguments and not {"-h", "--help"} & set(arguments))
    code = 0
    try:
        # Typer turns Ctrl-C into an exit code.
        if app(arguments, prog_name="rlcore", standalone_mode=False):
            raise KeyboardInterrupt
    except (Exception, KeyboardInterrupt) as error:
        failure = _explain(error)
        output.failure(failure)
        code = failure.exit_code
    # At exit, Prefect would spend minutes sending its queued events to a server that has died.
    last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [code])
    last_resort.daemon = True
    last_resort.start()
    gc.freeze()  # Skips the interpreter's final garbage collection.
    sys.exit(code)


def _explain(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        if error.__cause__ is None:
            return error
        cause = _explain(error.__cause__)
        return Failure(cause.message, run_id=error.run_id, details=cause.details, data=error.data)
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return Failure("interrupted")
    if not isinstance(error, InputError | typer.TyperException) and (full := full_disk(error)):
        return Failure(full)
    if isinstance(error, InputError):
        return Failure(str(error), exit_code=2)
    if isinstance(error, RlcoreError):
        fault = error.__cause__
        return Failure(str(error), details=_frames(fault) if fault and not isinstance(fault, RlcoreError) else "")
    if isinstance(error, MemoryError):
        return Failure(f"the memory has run out. {error}".strip(), details=_frames(error))
    if reason := _refusal(error):
        return Failure(reason)
    if isinstance(error, typer.TyperException):
        return Failure(f"{error.format_message()} See `rlcore --help`.", exit_code=2)
    return Failure(f"{type(error).__name__}: {error}", details=_frames(error))


def _refusal(error: BaseException) -> str | None:
    """The message for an error that means that a server has rejected the credentials, and otherwise None."""
    from flows.services.access import refusal

    if hasattr(error, "get_http_status_code"):
        server, status = "mlflow", error.get_http_status_code()
    elif type(error).__name__ == "PrefectHTTPStatusError":
        server, status = "prefect", vars(error)["response"].status_code
    else:
        return None
    return (reason := refusal(server, status)) and f"cannot use the {server} server: {reason}"


def _frames(error: BaseException) -> str:
    """Where the user's environment, or our code, has failed, without the frames of Prefect and Typer."""
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if not {"prefect", "typer"} & set(Path(frame.filename).parts)]
    return "".join(frames.format()[-8:])
