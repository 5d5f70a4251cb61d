"""`rlcore tune`."""

import re
import shlex
import statistics
from collections import Counter
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from flows.cli.options import Agent, Assignments, ExperimentName, Json, Parallel, Ray, Seed, Steps, Target
from flows.cli.output import output, table, view_rows
from flows.cli.project import create_file
from flows.cli.running import run_flow
from flows.cli.training import checked_experiment, for_flow
from flows.support.wording import number
from rlcore.errors import InputError

if TYPE_CHECKING:
    from flows.tune import TuningResult


def tune(
    target: Target,
    agent: Agent = None,
    steps: Steps = None,
    seed: Seed = None,
    name: ExperimentName = None,
    trials: Annotated[str | None, Option(metavar="N", help="Settings to try. By default 30, or a whole grid.")] = None,
    seeds: Annotated[str | None, Option(metavar="K", help="Seeds for each trial. By default 3.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file. By default NAME-tuned.yaml.")] = None,
    restart: Annotated[bool, Option("--restart", help="Start a new search instead of continuing the last.")] = False,
    ray: Ray = None,
    parallel: Parallel = None,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Search for better settings, confirm the best on fresh seeds, and write them as an experiment file."""
    from flows.analysis.space import space_of

    if out and out.expanduser().exists():
        raise InputError(f"--out: {out} exists already")
    flags = {"tuning.trials": trials, "tuning.seeds": seeds, "resources.ray": ray, "resources.parallel": parallel}
    experiment = checked_experiment(target, agent, steps, seed, name, assignments, flags)
    if experiment.agent.type != "auto":  # Otherwise the flow checks the space, once it has chosen the agent.
        space_of(experiment)
    result: TuningResult = run_flow(
        "tune", lambda: {"experiment": for_flow(experiment), "restart": restart}, trains_here=False
    )
    text = result.file_in(out.expanduser().absolute().parent.resolve() if out else Path.cwd())
    file = out or _default_file(result.name, text)
    if not _holds(file, text):
        file = create_file(file, text)
    _show(result, file)


def _default_file(name: str, text: str) -> Path:
    """The first of NAME-tuned.yaml, NAME-tuned-2.yaml and so on that is free, or holds this result already."""
    stem = "-".join([*re.findall(r"\w+", name[:50]), "tuned"])
    files = (Path(f"{stem}{f'-{index}' if index > 1 else ''}.yaml") for index in count(1))
    return next(file for file in files if not file.exists() or _holds(file, text))


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes() == text.encode()


def _show(result: "TuningResult", file: Path) -> None:
    from flows.experiment.groups import text

    finalists = [
        {
            "Finalist": each.name,
            "Settings": "\n".join(f"{key}={text(value)}" for key, value in each.params.items()),
            "In the search": "" if each.trial is None else number(result.trials[each.trial].score or 0),
            "On fresh seeds": number(statistics.fmean(each.returns)) if each.returns else "",
            "Range": f"{number(min(each.returns))} to {number(max(each.returns))}" if each.returns else "",
            "Failed": str(each.failed or ""),
            "Limits": "broken" if each.broken_limits else "",
        }
        for each in result.finalists
    ]
    states = Counter(trial.state for trial in result.trials)
    rows = [
        ("Trials", ", ".join(f"{count} {state}" for state, count in sorted(states.items()))),
        ("Best", f"trial {result.best_trial}. {result.why}"),
        ("Next", f"rlcore train {shlex.quote(str(file))}"),
        *view_rows(result.view_url, not result.ui_command),
    ]
    data: dict[str, Any] = asdict(result) | {"path": str(file.absolute())}
    data["trials"] = [asdict(trial) | {"score": trial.score} for trial in result.trials]
    del data["experiment"]
    output.result(data, rows, [table(finalists, text_columns=2)])
