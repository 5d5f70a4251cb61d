"""What `rlcore check` shows of a data set."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from flows.cli.output import table
from flows.support.wording import number

if TYPE_CHECKING:
    from flows.experiment import Experiment


def check_dataset(experiment: "Experiment") -> tuple[dict[str, Any], list[tuple[str, str]], list[RenderableType]]:
    """The JSON, the labelled rows and the table of the columns."""
    from rlcore.datasets import load_dataset
    from rlcore.datasets.report import report
    from rlcore.envs import inspect_environment

    settings = experiment.dataset
    assert settings is not None
    dataset = load_dataset(
        settings, inspect_environment(experiment.environment) if experiment.has_environment else None
    )
    found = report(dataset, settings)
    spreads = {"observation": found.observations, "action": found.actions}
    spreads["episode"] = {"return": found.returns, "length": found.lengths}
    lines = [
        {"Kind": kind, "Name": name} | {key.capitalize(): number(value) for key, value in asdict(spread).items()}
        for kind, own in spreads.items()
        for name, spread in own.items()
    ]
    ends = f"{found.terminated_episodes:,} reach a true end, and {found.held_out_episodes:,} are held out"
    rows = [
        ("Data set", settings.path),
        ("Steps", f"{found.steps:,}"),
        ("Episodes", f"{found.episodes:,}, of which {ends}"),
        *(("Action", f"{name}: {spec.describe()}") for name, spec in dataset.interface.actions.items()),
        ("Variety", f"{found.variety:.0%} (how much the actions vary in the same situation)"),
        *(("Note", note) for note in found.notes),
    ]
    return {"dataset": {"path": settings.path} | asdict(found)}, rows, [table(lines, text_columns=2)]
