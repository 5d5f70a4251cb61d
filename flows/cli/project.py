"""`rlcore check`, `init` and `convert`, which come before the first run and touch no store."""

import shlex
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rlcore
from flows.cli.datasets import check_dataset
from flows.cli.options import Assignments, Json, Target
from flows.cli.output import output
from flows.support.wording import number
from rlcore.config.resolve import DEFAULT_AGENT
from rlcore.errors import InputError


def check(
    target: Target,
    episodes: Annotated[int, Option(min=1, metavar="N", help="Episodes for each baseline.")] = 10,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Show an environment's spaces, speed and seeding, or a log's episodes and ranges, and the returns to beat."""
    from flows.experiment import load_experiment, parse_overrides

    experiment = load_experiment(target, parse_overrides(assignments or ()))
    data, rows, above = check_dataset(experiment) if experiment.dataset else ({}, [], [])
    if not experiment.has_environment:
        return output.result(data, rows, above)
    report = rlcore.check(experiment.environment, episodes=episodes, seed=experiment.training.seed)
    rows += [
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
    output.result({"environment": experiment.environment.id} | asdict(report) | data, rows, above)


def init(
    file: Annotated[Path, Argument(metavar="FILE", help="The experiment file to create.", show_default=False)],
    env: Annotated[str, Option(metavar="ENVIRONMENT", help="The environment to train on.", show_default=False)],
    agent: Annotated[str, Option(metavar="TYPE", help="The algorithm.")] = DEFAULT_AGENT,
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


def convert(
    file: Annotated[Path, Argument(metavar="FILE", help="A Tensorforce 0.5 or 0.6 agent file.", show_default=False)],
    out: Annotated[Path, Option(metavar="FILE", help="The experiment file to create.", show_default=False)],
    env: Annotated[str | None, Option(metavar="ENVIRONMENT", help="The environment to train on.")] = None,
    version: Annotated[str | None, Option("--from", metavar="0.5|0.6", help="By default the keys tell.")] = None,
    _json: Json = False,
) -> None:
    """Turn a Tensorforce agent file into an experiment file, and say what differs. It never replaces one."""
    from flows.experiment.reading import read_file, write_text
    from rlcore import tensorforce

    config = read_file(file.expanduser())
    if not isinstance(config, dict) or not config:
        raise InputError(f"{file}: a Tensorforce agent file holds a JSON object with the agent's keys")
    try:
        conversion = tensorforce.convert(config, version)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    notices, limit = dict(conversion.notices), conversion.max_episode_steps
    environment: dict[str, Any] = {"id": env or "my_env.py:MyEnv"} | ({"max_episode_steps": limit} if limit else {})
    head = write_text({"environment": environment})
    if env is None:
        head = "# Name the environment here, or with --set environment.id=ID.\n" + textwrap.indent(head, "# ")
        notices |= {"max_episode_timesteps": f"set environment.max_episode_steps to {limit} yourself"} if limit else {}
    lines = [
        f"Converted from a Tensorforce {conversion.version} agent file.",
        *(f"{k}: {v}." for k, v in notices.items()),
    ]
    comments = "".join(textwrap.fill(line, 118, initial_indent="# ", subsequent_indent="#   ") + "\n" for line in lines)
    out = create_file(out, f"{comments}\n{head}\n{write_text(conversion.sections)}")
    for key, notice in notices.items():
        output.notice(f"{key}: {notice}.")
    command = f"rlcore train {shlex.quote(str(out))}" + ("" if env else " --set environment.id=ENVIRONMENT")
    data = {
        "path": str(out.absolute()),
        "version": conversion.version,
        "agent": conversion.sections["agent"]["type"],
        "notices": [f"{key}: {notice}" for key, notice in notices.items()],
    }
    output.result(data, [("Wrote", str(out)), ("Read as", f"Tensorforce {conversion.version}"), ("Next", command)])
