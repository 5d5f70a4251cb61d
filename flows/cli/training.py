"""`rlcore train` and `rlcore resume`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flows.cli.options import Assignments, Json, Target, read_steps
from flows.cli.output import output, score
from flows.cli.running import run_flow

if TYPE_CHECKING:
    from flows.events import TrainingResult
    from flows.experiment import Experiment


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
    experiment = checked_experiment(target, agent, steps, seed, name, assignments)

    def prepare() -> dict[str, Any]:
        from flows.tracking.registry import resolve_model
        from flows.tracking.store import open_store
        from rlcore.devices import choose_device

        choose_device(experiment.training.device)
        store = open_store()
        if experiment.warm_start:
            resolve_model(store, experiment.warm_start)
        return {"experiment": experiment.model_dump(mode="json")}

    _show(run_flow("train", prepare))


def checked_experiment(
    target: str, agent: str | None, steps: str | None, seed: str | None, name: str | None, assignments: list[str] | None
) -> "Experiment":
    """The experiment of a command line, once its environment and its traces have been seen to work."""
    from flows.experiment import load_experiment, parse_overrides

    flags: list[tuple[str | None, dict[str, Any]]] = [
        (agent, {"agent": {"type": agent}}),
        (steps, {"training": {"steps": steps}}),
        (seed, {"training": {"seed": seed}}),
        (name, {"name": name}),
    ]
    overrides = [override for value, override in flags if value is not None]
    experiment = load_experiment(target, overrides + parse_overrides(assignments or ()))

    from rlcore import traces
    from rlcore.envs import inspect_environment

    interface = inspect_environment(experiment.environment)
    if experiment.training.demonstrations:
        traces.load(experiment.training.demonstrations.folder, interface)
    return experiment


def resume(
    run_id: Annotated[str, Argument(metavar="RUN_ID", help="The MLflow run.", show_default=False)],
    steps: Annotated[str | None, Option(metavar="N", help="A larger budget for the whole run.")] = None,
    _json: Json = False,
) -> None:
    """Go on with a run from its latest checkpoint."""
    budget = read_steps(steps)

    def prepare() -> dict[str, Any]:
        from flows.tasks.environment import experiment_to_resume
        from flows.tracking.runs import find_run
        from flows.tracking.store import open_store

        experiment = experiment_to_resume(find_run(open_store(), run_id), budget)

        from rlcore.devices import choose_device

        choose_device(experiment.training.device)
        return {"run_id": run_id, "steps": budget}

    _show(run_flow("resume", prepare))


def _show(result: "TrainingResult") -> None:
    champion = "the champion" if result.champion_uri == result.model_uri else f"the champion is {result.champion_uri}"
    rows = [
        ("Score", score(result.return_mean, result.return_interval, result.episodes)),
        ("Trained", f"{result.steps:,} steps in {result.train_seconds:.1f} s; best at {result.best_steps:,}"),
        ("Model", f"{result.model_uri} ({champion})" if result.champion_uri else result.model_uri),
        ("Run", result.run_url),
    ]
    if result.flow_run_url:
        rows.append(("Flow run", result.flow_run_url))
    if result.ui_command:
        rows.append(("Open it with", result.ui_command))
    output.result(asdict(result), rows)
