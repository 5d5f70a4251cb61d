"""`rlcore train` and `rlcore resume`."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flows.cli.options import Assignments, Json, Target
from flows.cli.output import Failure, output, score
from rlcore.errors import InputError

if TYPE_CHECKING:
    from flows.events import TrainingResult


def train(
    target: Target,
    agent: Annotated[str | None, Option(metavar="TYPE", help="The algorithm. By default ppo.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="The budget in environment steps, such as 100k.")] = None,
    seed: Annotated[str | None, Option(metavar="S", help="Fixes training and evaluation. By default 0.")] = None,
    name: Annotated[str | None, Option(help="The MLflow experiment and registered model.")] = None,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Train an agent, track the run and register its best policy."""
    from flows.experiment import load_experiment, parse_overrides

    flags: list[tuple[str | None, dict[str, Any]]] = [
        (agent, {"agent": {"type": agent}}),
        (steps, {"training": {"steps": steps}}),
        (seed, {"training": {"seed": seed}}),
        (name, {"name": name}),
    ]
    overrides = [override for value, override in flags if value is not None]
    experiment = load_experiment(target, overrides + parse_overrides(assignments or ()))

    from rlcore.envs import inspect_environment

    interface = inspect_environment(experiment.environment)
    if experiment.training.demonstrations:
        from rlcore import traces

        traces.load(experiment.training.demonstrations.folder, interface)

    def prepare() -> dict[str, Any]:
        from flows.tracking.registry import resolve_model
        from flows.tracking.store import open_store
        from rlcore.devices import choose_device

        choose_device(experiment.training.device)
        store = open_store()
        if experiment.warm_start:
            resolve_model(store, experiment.warm_start)
        return {"experiment": experiment}

    _run_flow("train", prepare)


def resume(
    run_id: Annotated[str, Argument(metavar="RUN_ID", help="The MLflow run.", show_default=False)],
    steps: Annotated[str | None, Option(metavar="N", help="A larger budget for the whole run.")] = None,
    _json: Json = False,
) -> None:
    """Go on with a run from its latest checkpoint."""
    from rlcore.config.base import read_number

    budget = read_number(steps)
    if steps is not None and not (isinstance(budget, int) and 0 < budget < 2**63):
        raise InputError(f"--steps: expected a whole number above 0, such as 200k, not {steps!r}")

    def prepare() -> dict[str, Any]:
        from flows.tasks.environment import experiment_to_resume
        from flows.tracking.runs import find_run
        from flows.tracking.store import open_store

        experiment = experiment_to_resume(find_run(open_store(), run_id), budget)

        from rlcore.devices import choose_device

        choose_device(experiment.training.device)
        return {"run_id": run_id, "steps": budget}

    _run_flow("resume", prepare)


def _run_flow(name: str, prepare: Callable[[], dict[str, Any]]) -> None:
    """Run a flow of `flows.train`. While Prefect starts, `prepare` checks and returns the parameters."""
    from flows.cli.progress import ProgressDisplay
    from flows.events import watching
    from flows.services import prefect_server

    with prefect_server() as server, ProgressDisplay() as display, watching(display):
        with _without_collection():
            parameters = prepare()

            from prefect.exceptions import CancelledRun

            import rlcore.trainer  # noqa: F401
            from flows import train as flows
            from flows.launch import launch

        output.silence_libraries()  # Importing Prefect has set up its loggers anew.
        if server:
            server.wait_until_ready()
        try:
            result = launch(getattr(flows, name), **parameters)
        except (Exception, KeyboardInterrupt) as error:
            if display.started is None:
                raise
            if isinstance(error, CancelledRun):
                raise Failure(f"the run was interrupted. {error}", run_id=display.started.run_id) from None
            if display.result is None:
                raise Failure(run_id=display.started.run_id) from error
            result = display.result
            output.notice("The model is registered, but Prefect could not be told that the run has ended.")
    _show(result)


def _show(result: "TrainingResult") -> None:
    champion = "the champion" if result.champion_uri == result.model_uri else f"the champion is {result.champion_uri}"
    rows = [
        ("Score", score(result.return_mean, result.return_interval, result.episodes)),
        ("Trained", f"{result.steps:,} steps in {result.train_seconds:.1f} s; best at {result.best_steps:,}"),
        ("Model", f"{result.model_uri} ({champion})" if result.champion_uri else result.model_uri),
        ("Run", result.run_url),
    ]
    if result.ui_command:
        rows.append(("Open it with", result.ui_command))
    output.result(asdict(result), rows)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Imports make millions of objects that stay. Not searching them for garbage saves seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
