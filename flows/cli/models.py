"""`rlcore evaluate` and `rlcore export`, which need no Prefect, and TensorFlow only for ONNX and SavedModel."""

import tempfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import rlcore
from flows.cli.options import Assignments, Json, Model
from flows.cli.output import output, score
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
    """Play a registered model on its environment, or on a changed one."""
    from flows.experiment import parse_overrides, with_absolute_files, with_overrides

    parse_overrides(assignments or ())  # A typo is refused before the slow imports.

    from flows import scoring
    from rlcore.training.settings import inspect_run

    uri, policy, trained, scored_on = _fetch(model)
    overrides = parse_overrides(with_absolute_files(trained, assignments or ()))
    if episodes is not None:
        overrides.insert(0, {"evaluation": {"episodes": episodes}})
    experiment = with_overrides(trained, overrides)
    used = {"environment": True, "evaluation": True, "training": {"seed"}}
    if experiment.model_dump(exclude=used) != trained.model_dump(exclude=used):  # type: ignore[arg-type]
        raise InputError("--set: only environment.*, evaluation.* and training.seed change an evaluation")

    inspection = inspect_run(experiment)
    for note in inspection.notes:
        output.notice(note)
    if changes := scored_on and inspection.fingerprint.changes_since(scored_on):
        output.notice(f"The environment is not what it was when this model was scored: {changes}.")
    result = scoring.score(policy.sampling(experiment.evaluation.sample), experiment, inspection)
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
    rows = [
        ("Model", uri),
        ("Environment", experiment.environment.id),
        ("Score", score(result.mean, result.interval, len(result.distinct_returns))),
        *([("Changed", changes)] if changes else []),
    ]
    output.result(data, rows)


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
