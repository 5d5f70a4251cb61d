"""`rlcore evaluate`, `replay` and `export`, which need no Prefect, and TensorFlow only for ONNX and SavedModel."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

import rlcore
from flows.cli.evidence import estimate_rows, show_evidence
from flows.cli.options import Assignments, Json, Model, require_html
from flows.cli.output import output
from flows.support.home import home_folder, write_report
from flows.support.wording import figures
from rlcore.errors import InputError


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
    from flows.experiment import parse_overrides

    parse_overrides(assignments or ())  # A typo is refused before the slow imports.
    from flows import evaluation
    from flows.experiment.groups import text

    result = evaluation.evaluate(model, episodes, assignments or ())
    rows, above = show_evidence(result.evidence) if result.evidence else ([], [])
    if environment := result.environment:
        arguments = ", ".join(f"{key}={text(value)}" for key, value in environment["kwargs"].items())
        wrappers = [("Wrapper", f"{each['id']} {text(each['kwargs'])}") for each in environment["wrappers"]]
        rows = [("Environment", environment["id"]), ("Arguments", arguments or "none"), *wrappers, *rows]
    rows += estimate_rows(result.estimate) if result.estimate else []
    rows += [("Changed", result.changes)] if result.changes else []
    output.result(result.to_json(), [("Model", result.model_uri), *rows], above)


def replay(
    model: Model,
    episode: Annotated[int | None, Option(metavar="N", min=0, help="Counted from 0. By default the worst.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The HTML page. By default in the home.")] = None,
    assignments: Assignments = None,
    _json: Json = False,
) -> None:
    """Write a page that shows one test episode over time, beside the baselines and the champion."""
    from flows.experiment import parse_overrides

    require_html(out)
    parse_overrides(assignments or ())
    from flows import evaluation

    result = evaluation.replay(model, episode, assignments or ())
    name = "-".join([*re.findall(r"\w+", result.model_uri.removeprefix("models:/")[-80:]), f"episode-{result.episode}"])
    page = write_report(out or home_folder("reports") / f"{name}.html", result.page)
    data = {"model_uri": result.model_uri, "episode": result.episode, "returns": result.returns, "path": str(page)}
    rows = [("Model", result.model_uri), ("Episode", str(result.episode)), ("Returns", figures(result.returns, 12))]
    output.result(data, [*rows, ("Page", str(page))])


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
        from flows.tracking.model import fetch_policy
        from flows.tracking.registry import resolve_model
        from flows.tracking.store import open_store

        uri = resolve_model(open_store(), model)
        rlcore.export(fetch_policy(uri), out, kind.value)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    output.result({"model_uri": uri, "format": kind, "path": str(out)}, [("Model", uri), ("Exported to", str(out))])
