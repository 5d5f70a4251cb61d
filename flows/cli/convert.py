"""`rlcore convert`, from a Tensorforce agent file to an experiment file."""

import shlex
import textwrap
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from flows.cli.options import Json
from flows.cli.output import output
from flows.cli.project import create_file
from rlcore.errors import InputError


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
