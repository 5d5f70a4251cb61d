"""`rlcore train` and `rlcore resume`."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flows.cli import options
from flows.cli.evidence import estimate_rows, show_evidence
from flows.cli.options import Agent, Assignments, ExperimentName, Json, Parallel, Ray, Seed, Seeds, Steps, Target
from flows.cli.output import Failure, output, table, view_rows
from flows.cli.retraining import check_receivers, show_decision
from flows.cli.running import run_flow
from flows.support.wording import number

if TYPE_CHECKING:
    from flows.events import GroupResult, TrainingResult
    from flows.experiment import Experiment

_VERDICTS = {"first": "the first champion"}


def train(
    target: Target,
    agent: Agent = None,
    steps: Steps = None,
    seed: Seed = None,
    seeds: Seeds = None,
    name: ExperimentName = None,
    ray: Ray = None,
    parallel: Parallel = None,
    promote: Annotated[bool, Option(help="Let it become champion if the name has none yet.")] = True,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Train an agent, track the run and register its best policy."""
    flags = {"resources.ray": ray, "resources.parallel": parallel}
    experiment = checked_experiment(target, agent, steps, seed, name, assignments, flags)
    given = {"seeds": seeds, "promote": promote}
    if seeds or experiment.resources.ray:
        group = run_flow("train", lambda: {"experiment": for_flow(experiment), **given}, trains_here=False)
        _show_group(group, listed=seeds is not None)
        return

    def prepare() -> dict[str, Any]:
        from flows.tracking.registry import resolve_model
        from flows.tracking.store import open_store
        from rlcore.backend.devices import require_device

        require_device(experiment.training.device)
        store = open_store()
        if experiment.warm_start:
            resolve_model(store, experiment.warm_start)
        return {"experiment": for_flow(experiment), **given}

    _show(run_flow("train", prepare))


def checked_experiment(
    target: str,
    agent: str | None,
    steps: str | None,
    seed: str | None,
    name: str | None,
    assignments: list[str] | None,
    others: Mapping[str, str | None] | None = None,
) -> "Experiment":
    """Read and resolve the experiment of a command line, and check that its environment and its traces load."""
    from flows.experiment import load_experiment, nested, parse_overrides

    flags = {"agent.type": agent, "training.steps": steps, "training.seed": seed, "name": name, **(others or {})}
    overrides = [nested(key, value) for key, value in flags.items() if value is not None]
    experiment = load_experiment(target, overrides + parse_overrides(assignments or ()))

    check_receivers(experiment)
    from rlcore import traces
    from rlcore.datasets import require_files
    from rlcore.envs import inspect_environment

    if experiment.dataset:  # The log is read once, by the run.
        require_files(experiment.dataset)
    if not experiment.has_environment:
        return experiment
    interface = inspect_environment(experiment.environment)
    if experiment.training.demonstrations:
        traces.load(experiment.training.demonstrations.folder, interface)
    return experiment


def for_flow(experiment: "Experiment") -> "Experiment":
    """Refuse a default name that another environment has, and otherwise mark the name as given."""
    from flows.tracking.names import require_own_name
    from flows.tracking.store import open_store

    require_own_name(open_store(), experiment)
    return experiment.model_copy(update={"name": experiment.name})


def resume(
    run_id: Annotated[str, Argument(metavar="RUN_ID", help="The MLflow run.", show_default=False)],
    steps: Annotated[str | None, Option(metavar="N", help="A larger budget for the whole run.")] = None,
    _json: Json = False,
) -> None:
    """Continue a run from its latest checkpoint. A challenger then gets its verdict."""
    from flows.events import RetrainingResult

    budget, is_challenger = options.read_steps(steps), False

    def prepare() -> dict[str, Any]:
        nonlocal is_challenger
        from flows.tasks.challenger import awaits_verdict
        from flows.tasks.environment import experiment_to_resume
        from flows.tracking.runs import find_run
        from flows.tracking.store import open_store

        run = find_run(open_store(), run_id)
        is_challenger = awaits_verdict(open_store(), run)
        experiment = run.experiment if is_challenger and not budget else experiment_to_resume(run, budget)

        from rlcore.backend.devices import require_device

        require_device(experiment.training.device)
        return {"run_id": run_id, "steps": budget}

    result = run_flow("resume", prepare, awaits_verdict=lambda: is_challenger)
    if isinstance(result, RetrainingResult):
        trained = result.training.to_json() if result.training else {}
        decided = result.decision.to_json()
        trained = {key: value for key, value in trained.items() if key not in decided or key == "episodes"}
        show_decision(result.name, result.decision, **trained | {"run_id": result.run_id})
    else:
        _show(result)


def _show(result: "TrainingResult") -> None:
    champion = "the champion" if result.champion_uri == result.model_uri else f"the champion is {result.champion_uri}"
    rows, above = show_evidence(result.evidence) if result.evidence else ([], [])
    rows += estimate_rows(result.estimate) if result.estimate else []
    early = f". It stopped gaining, and `rlcore resume {result.run_id}` goes on" if result.stopped_early else ""
    best = f"; best at {result.best_steps:,}" if result.episodes else ""
    rows += [
        ("Trained", f"{result.steps:,} steps in {result.train_seconds:.1f} s{best}{early}"),
        ("Model", f"{result.model_uri} ({champion if result.champion_uri else 'there is no champion yet'})"),
        *([("Verdict", f"{_VERDICTS.get(result.verdict, result.verdict)}. {result.why}")] if result.verdict else []),
        *([("Evidence", result.evidence_url)] if result.evidence_url else []),
        ("Run", result.run_url),
    ]
    if not result.episodes and result.estimate and result.estimate.reliable:
        rows.append(("Next", f"rlcore promote {shlex.quote(result.model_uri.removeprefix('models:/'))}"))
    if result.flow_run_url:
        rows.append(("Flow run", result.flow_run_url))
    output.result(result.to_json(), rows + view_rows(result.view_url, not result.ui_command), above)


def _show_group(group: "GroupResult", listed: bool) -> None:
    """Show a table of the seeds. Without `listed`, the group is a single run on a cluster, and is shown as one."""
    runs, missing = group.runs, [*group.failed, *group.stopped]
    if runs and not listed:
        return _show(*runs.values())
    data = asdict(replace(group, runs={})) | {"runs": [{"seed": seed} | run.to_json() for seed, run in runs.items()]}
    rows, lines = [(f"Seed {each.seed}", f"rlcore resume {each.run_id}") for each in missing if each.run_id], []
    for seed, run in runs.items():
        lines.append(
            {
                "Seed": str(seed),
                "Model": run.model_uri + " (the champion)" * (run.model_uri == run.champion_uri),
                "Score": number(run.return_mean) if run.episodes else "",
                "Estimate": (number(x.return_mean) if x.reliable else "not reliable") if (x := run.estimate) else "",
                **_evidence_cells(run, next(iter(runs.values()))),
                "Steps": f"{run.steps:,}",
                "Seconds": number(run.train_seconds),
            }
        )
    for each in (each for each in runs.values() if each.verdict):
        rows.append(("Verdict", f"{each.model_uri}: {_VERDICTS.get(str(each.verdict), each.verdict)}. {each.why}"))
    if runs:
        if run.evidence and run.evidence.caveat:
            output.notice(run.evidence.caveat)
        rows += [("Next", f"rlcore compare {shlex.quote(run.name)}"), *view_rows(run.view_url, not run.ui_command)]
    above = [table(lines, text_columns=2)] if lines else []
    if not missing:
        return output.result(data, rows, above)
    if rows:
        output.show(rows, above)
    problems = [f"seed {each.seed}: {each.error}" for each in group.failed]
    problems += [f"the run was interrupted, with {len(group.stopped)} seeds unfinished"] * bool(group.stopped)
    raise Failure("\n".join(problems), data=data)


def _evidence_cells(run: "TrainingResult", first: "TrainingResult") -> dict[str, str]:
    """A seed's cells in the table. The `first` seed decides the columns."""
    if not (run.evidence and first.evidence):
        return {}
    own, shown = run.evidence, first.evidence
    gains = {name: each.difference for name, each in own.baselines.items() if each.difference is not None}
    names = [name for name, each in shown.baselines.items() if each.role == "baseline"]
    cells = {"On": own.split} | {f"Minus {name}": number(gains[name]) if name in gains else "" for name in names}
    cells |= {f"{name} ": number(own.policy.metrics.get(name, math.nan)) for name in list(shown.policy.metrics)[:4]}
    return cells | {"Limits": ("kept" if own.limits_met else "broken") if own.limits else ""}
