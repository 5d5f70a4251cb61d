"""Runs a flow in the command's own process, with a display of its progress."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from flows.cli.output import Failure, output
from flows.support.startup import silence_libraries, without_collection


def run_flow(
    name: str,
    prepare: Callable[[], dict[str, Any]],
    trains_here: bool = True,
    awaits_verdict: Callable[[], bool] = lambda: False,
) -> Any:
    """Run the flow `name` and return its result. While Prefect starts, `prepare` checks and returns the parameters.

    If `awaits_verdict` returns True, the run counts as done only once its model has been through the gate.
    """
    from flows.cli.progress import ProgressDisplay
    from flows.events import GroupResult, RetrainingResult, watching
    from flows.services import prefect_server

    display = ProgressDisplay()
    with prefect_server() as server, display.bar, watching(display):
        with without_collection():
            parameters = prepare()

            from prefect.exceptions import CancelledRun

            from flows.cli.launch import launch

            flow = getattr(import_module("flows.train" if name == "resume" else f"flows.{name}"), name)
            if trains_here:
                import_module("rlcore.trainer")

        silence_libraries(output.notice)  # Importing Prefect has set up its loggers anew.
        if server:
            server.wait_until_ready()
        try:
            return launch(flow, **parameters)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(display.result, GroupResult):  # The result lists the failed seeds itself.
                return display.result
            is_done = isinstance(display.result, RetrainingResult) or (display.result and not awaits_verdict())
            run_id = display.started.run_id if display.started and not is_done else None
            if isinstance(error, CancelledRun):
                raise Failure(f"the run was interrupted. {error}", run_id=run_id) from None
            if display.started is None and not is_done:
                raise
            if not is_done:
                raise Failure(run_id=run_id) from error
            output.notice("The model is registered, but Prefect could not be told that the run has ended.")
            return display.result
