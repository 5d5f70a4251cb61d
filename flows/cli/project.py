"""`rlcore check` and `rlcore init`, which come before the first run and touch no store."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rlcore
from flows.cli.options import Assignments, Json, Target
from flows.cli.output import output
from flows.support.wording import number
from rlcore.errors import InputError


def check(
    target: Target,
    episodes: Annotated[int, Option(min=1, metavar="N", help="Episodes for each baseline.")] = 10,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Show an environment's spaces, masks, speed and seeding, and the returns to beat."""
    from flows.experiment import load_experiment, parse_overrides

    experiment = load_experiment(target, parse_overrides(assignments or ()))
    report = rlcore.check(experiment.environment, episodes=episodes, seed=experiment.training.seed)
    rows = [
        ("Environment", experiment.environment.id),
        *(("State", f"{name}: {spec}") for name, spec in report.states.items()),
        *(("Action", f"{name}: {spec}") for name, spec in report.actions.items()),
        *([("Mask", f"{name}: {source}") for name, source in report.masks.items()] or [("Mask", "none")]),
        ("Speed", f"{report.steps_per_second:,.0f} steps a second"),
        ("Seeding", "works" if report.seeding_works else "does not repeat an episode"),
        ("Driver", report.driver),
        ("Return", f"{number(report.random_return)} with random actions"),
        *(("Return", f"{number(value)} with always {name}") for name, value in report.constant_returns.items()),
        *(("Note", note) for note in report.notes),
    ]
    output.result({"environment": experiment.environment.id} | asdict(report), rows)


def init(
    file: Annotated[Path, Argument(metavar="FILE", help="The experiment file to create.", show_default=False)],
    env: Annotated[str, Option(metavar="ENVIRONMENT", help="The environment to train on.", show_default=False)],
    agent: Annotated[str, Option(metavar="TYPE", help="The algorithm.")] = "ppo",
    _json: Json = False,
) -> None:
    """Write a commented experiment file. It never replaces one."""
    from flows.experiment import starter_file

    file = create_file(file, starter_file(env, agent))
    rows = [("Wrote", str(file)), ("Next", f"rlcore train {shlex.quote(str(file))}")]
    output.result({"path": str(file.absolute())}, rows)


def create_file(file: Path, text: str) -> Path:
    file = file.expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        problem = "it exists already" if file.exists() else error.strerror
        raise InputError(f"cannot create {file}: {problem}") from None
    return file
