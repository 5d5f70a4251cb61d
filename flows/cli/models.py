"""`rlcore evaluate` and `rlcore export`, which need no Prefect, and TensorFlow only for ONNX and SavedModel."""

import tempfile
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import rlcore
from flows.cli.evidence import estimate_rows, show_evidence
from flows.cli.options import Assignments, Json, Model
from flows.cli.output import output
from rlcore.errors import InputError

if TYPE_CHECKING:
    from flows.experiment import Experiment
    from rlcore.envs.fingerprint import Fingerprint


class Format(StrEnum):
    NUMPY = "numpy"
    ONNX = "onnx"
    SAVED_MODEL = "saved-model"


def evaluate(
    model: Model,
    episodes: Annotated[str | None, Option(metavar="N", help="By default as many as scored the model.")] = None,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Play a registered model and its baselines on its test environment, or on a changed one. Without, estimate it."""
    from flows.experiment import parse_overrides, with_absolute_files

    parse_overrides(assignments or ())  # A typo is refused before the slow imports.

    from flows.scoring import Episodes, gather_evidence
    from rlcore.envs.splits import inspect_for_scoring

    uri, policy, trained, scored_on = _fetch(model)
    overrides = parse_overrides(with_absolute_files(trained, assignments or ()))
    if episodes is not None:
        overrides.insert(0, {"evaluation": {"episodes": episodes}})
    experiment = _changed_for_evaluation(trained, overrides)
    if not experiment.has_environment:
        return _estimate(uri, policy, experiment, scored_on)
    inspection = inspect_for_scoring(experiment)
    for note in inspection.notes:
        output.notice(note)
    if scored_on and (len(trained.environments) > 1 or trained.dataset):  # Other files do not affect the score.
        used = {Path(name).name for name in inspection.fingerprint.parts}
        scored_on = replace(
            scored_on, parts={name: x for name, x in scored_on.parts.items() if Path(name).name in used}
        )
    scored_on = scored_on if trained.has_environment else None
    if changes := scored_on and inspection.fingerprint.changes_since(scored_on):
        output.notice(f"The environment is not what it was when this model was scored: {changes}.")
    result = Episodes.of_score(experiment).play(policy.sampling(experiment.evaluation.sample), inspection)
    evidence = gather_evidence(result, experiment, inspection, Episodes.of_score(experiment))
    for name, source in experiment.baselines.items():
        if source != trained.baselines.get(name) and (problem := evidence.baselines[name].error):
            raise InputError(f"baselines.{name} cannot play: {problem}")
    data = {
        "model_uri": uri,
        "return_mean": result.mean,
        "return_std": result.std,
        "return_interval": result.interval,
        "returns": result.returns,
        "lengths": result.lengths,
        "cut_off": result.cut_off,
        "episodes": len(result.distinct_returns),
        "dropped": result.dropped,
        "changes": changes,
    }
    rows, above = show_evidence(evidence)
    rows = [("Model", uri), ("Environment", evidence.environment), *rows, *([("Changed", changes)] if changes else [])]
    output.result(data | evidence.to_json(), rows, above)


def _estimate(uri: str, policy: "rlcore.Policy", experiment: "Experiment", before: "Fingerprint | None") -> None:
    """On the held-out episodes of the log as it is now."""
    from rlcore.datasets import load_dataset
    from rlcore.evaluation.estimate import estimate_policy

    assert experiment.dataset is not None
    dataset = load_dataset(experiment.dataset)
    estimate = estimate_policy(
        policy.sampling(experiment.evaluation.sample), dataset, dataset.split(experiment.dataset)[1]
    )
    changes = before and dataset.fingerprint.changes_since(before)
    rows = [("Model", uri), *estimate_rows(estimate), *([("Changed", changes)] if changes else [])]
    output.result({"model_uri": uri, "estimate": asdict(estimate), "changes": changes}, rows)


def _changed_for_evaluation(trained: "Experiment", overrides: list[dict[str, Any]]) -> "Experiment":
    from flows.experiment import with_overrides

    # A training seed seeds the episodes here, as nothing is trained.
    seeds = [{"evaluation": x["training"]} for x in overrides if list(x.get("training") or ()) == ["seed"]]
    experiment = with_overrides(trained, [*seeds, *overrides])
    used: Any = dict.fromkeys(("environment", "evaluation", "metrics", "baselines"), True) | {"training": {"seed"}}
    used |= {"dataset": {"path", "decimal", "day_first"}}
    if experiment.model_dump(exclude=used) != trained.model_dump(exclude=used):
        raise InputError(
            "--set: only environment.*, evaluation.*, metrics.*, baselines.*, dataset.path and training.seed apply here"
        )
    split = trained.scoring_split
    if experiment.environment != trained.environment and experiment.environment_for(split) == trained.environment_for(
        split
    ):
        raise InputError(f"--set: the score is on evaluation.{split}, which overrides that. Set it there instead")
    return experiment


def export(
    model: Model,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.", show_default=False)],
    kind: Annotated[Format, Option("--format", case_sensitive=False, help="What to write.")] = Format.NUMPY,
    _json: Json = False,
) -> None:
    """Write a registered model's policy to a folder, and check that the files act as it does."""
    out = out.expanduser().absolute()
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} exists and is not an empty folder; choose another --out")
        uri, policy, *_ = _fetch(model)
        rlcore.export(policy, out, kind.value)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    output.result({"model_uri": uri, "format": kind, "path": str(out)}, [("Model", uri), ("Exported to", str(out))])


def _fetch(model: str) -> tuple[str, "rlcore.Policy", "Experiment", "Fingerprint | None"]:
    from flows.tracking.model import download_model
    from flows.tracking.registry import resolve_model
    from flows.tracking.store import open_store

    uri = resolve_model(open_store(), model)
    with tempfile.TemporaryDirectory() as folder:
        files = download_model(uri, Path(folder))
        return uri, rlcore.Policy.load(files.policy), files.experiment(), files.fingerprint()
