"""`rlcore list` and `rlcore clean`."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import RenderableType
from rich.filesize import decimal
from typer import Argument, Option

from flows.cli.options import Json, read_seconds
from flows.cli.output import output, table
from flows.support import failures
from flows.support.startup import without_collection
from flows.support.wording import age, number
from rlcore.errors import InputError, RlcoreError

if TYPE_CHECKING:
    from flows.operations.cleaning import Item
    from flows.services.schedules import Schedule
    from flows.tracking.inventory import NameSummary, RunSummary, VersionSummary

AnyName = Annotated[str | None, Argument(metavar="[NAME]", help="By default all names.", show_default=False)]
_MOST_LISTED = 12


def list_(
    name: AnyName = None,
    limit: Annotated[int, Option(min=1, max=10_000, metavar="N", help="The most versions and runs of a name.")] = 20,
    _json: Json = False,
) -> None:
    """Show each name's champion, schedules, running work and last failure, or one name's versions and runs."""
    with without_collection():
        from flows.services import record, schedules
        from flows.tracking import inventory
        from flows.tracking.abandoned import close_abandoned
        from flows.tracking.registry import model_name
        from flows.tracking.store import open_store

        close_abandoned(store := open_store())
        try:
            scheduled = schedules.list_all()
        except RlcoreError as error:
            scheduled = []
            output.notice(str(error))
        ids = inventory.experiments(store)
        known = set(map(model_name, ids))
        ids |= {each.name: "" for each in scheduled if each.name not in known}  # These have yet to run.
        if name:
            ids = {name: ids[name]} if name in ids and not ids[name] else _one(name)
        found = inventory.summaries(store, ids)
    for failure in failures.latest():
        if failure.flow == failures.NOTIFYING and failure.name in map(model_name, ids):
            output.notice(f"A notification of {failure.name} did not arrive, {age(failure.time)} ago. {failure.error}")
    own = [[each for each in scheduled if each.name == model_name(summary.name)] for summary in found]
    if any(not each.paused for group in own for each in group) and not record.has_worker():
        output.notice("Schedules run only while the services are up. Start them with `rlcore up`.")
    data: list[dict[str, Any]] = [
        asdict(summary) | {"schedules": [each.to_json() for each in group]}
        for summary, group in zip(found, own, strict=True)
    ]
    if not name:
        lines = [_name_line(*pair) for pair in zip(found, own, strict=True)]
        rows = [("Next", "rlcore list NAME")] if lines else [("Names", "none; `rlcore train` makes one")]
        return output.result({"names": data}, rows, [table(lines, text_columns=7)] if lines else [])
    (summary,), (experiment_id,) = found, ids.values()
    versions = inventory.versions_of(store, summary.name)
    shown = [each for index, each in enumerate(versions) if index < limit or each.aliases]
    runs = inventory.runs_of(store, experiment_id, limit + 1) if experiment_id else []
    rows = [(label, text) for label, text in _name_line(summary, own[0], most=1000).items() if text]
    rows += [("More", "are shown with --limit N")] * (len(runs) > limit or len(shown) < len(versions))
    tables = [[_version_line(each) for each in shown], [_run_line(each) for each in runs[:limit]]]
    details = {"versions": [*map(asdict, shown)], "runs": [*map(asdict, runs[:limit])]}
    output.result(data[0] | details, rows, [table(lines, text_columns=4) for lines in tables if lines])


def _one(name: str) -> dict[str, str]:
    from flows.tracking.results import find_experiment
    from flows.tracking.store import open_store

    experiment_id, name = find_experiment(open_store(), name)
    return {name: experiment_id}


def _score(each: "VersionSummary") -> str:
    if each.return_mean is None:
        return "" if each.estimate is None else f"{number(each.estimate)} (estimate)"
    return number(each.return_mean)


def _steps(run: "RunSummary") -> str:
    return f"{run.steps:,}" + f" of {run.budget:,}" * (run.steps < run.budget) if run.budget else ""


def _name_line(summary: "NameSummary", schedules: Sequence["Schedule"], most: int = 80) -> dict[str, str]:
    champion, failure, running = summary.champion, summary.last_failure, summary.running
    planned = (f"{each.id.partition('/')[0]} {each.when}{', paused' * each.paused}" for each in schedules)
    error = " ".join(failure.error.split()) if failure else ""
    return {
        "Name": summary.name,
        "Champion": f"version {champion.version} of {summary.latest_version}" if champion else "none",
        "Score": _score(champion) if champion else "",
        "Age": age(champion.created) if champion else "",
        "Schedules": "; ".join(planned),
        "Running": f"{len(running)} runs" if len(running) > 1 else "".join(f"{x.name}, {_steps(x)}" for x in running),
        "Last failure": f"{age(failure.time)} ago: {error[:most]}{'…' * (len(error) > most)}" if failure else "",
    }


def _version_line(each: "VersionSummary") -> dict[str, str]:
    named = {"Version": str(each.version), "Aliases": ", ".join(each.aliases), "Verdict": each.verdict or ""}
    return named | {"Run": each.run_id, "Score": _score(each), "Age": age(each.created)}


def _run_line(run: "RunSummary") -> dict[str, str]:
    named = {"Run": run.run_id, "Name": run.name, "State": run.state, "Version": (run.model_uri or "").split("/")[-1]}
    score = "" if run.return_mean is None else number(run.return_mean)
    return named | {"Steps": _steps(run), "Score": score, "Age": age(run.started)}


def clean(
    name: AnyName = None,
    older_than: Annotated[str, Option(metavar="TIME", help="Since the run ended. With 0d, any age goes.")] = "30d",
    yes: Annotated[bool, Option("--yes", help="Delete. Without it, nothing changes.")] = False,
    _json: Json = False,
) -> None:
    """Show the old checkpoints and versions that nothing needs and how much they take, and delete them with --yes."""
    if (seconds := read_seconds(older_than, unit="d")) is None or older_than.strip().lower().endswith("m"):  # months?
        raise InputError(f"--older-than: expected a time such as 180d, 2w, 12h or 10min, not {older_than!r}")
    from flows.operations import cleaning
    from flows.tracking import inventory
    from flows.tracking.store import open_store

    store = open_store()
    found = cleaning.find_items(store, _one(name) if name else inventory.experiments(store))
    items, newer = ([each for each in found if (each.days * 86_400 >= seconds) == is_old] for is_old in (True, False))
    if yes:
        items = [each for each in items if cleaning.delete(store, each)]
    total, later = (sum(each.bytes for each in group) for group in (items, newer))
    rows = [("Freed" if yes else "Would free", decimal(total))]
    rows += [("Newer", f"{decimal(later)} more could go, with a smaller --older-than")] if newer else []
    command = shlex.join(["rlcore", "clean", *filter(None, [name]), "--older-than", older_than, "--yes"])
    rows += [("To delete", command)] if items and not yes else []
    output.result({"deleted": yes, "bytes": total, "items": [*map(asdict, items)]}, rows, _item_table(items))


def _item_table(items: Sequence["Item"]) -> list[RenderableType]:
    groups = defaultdict(list)
    for each in items:
        resumes = "" if each.state == "finished" else ", which then cannot be resumed"
        groups[each.name, "versions" if each.model_id else f"checkpoints of {each.state} runs{resumes}"].append(each)
    lines = []
    for (name, what), own in sorted(groups.items()):
        numbers = sorted(each.version for each in own if each.version)
        listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + ", …" * (len(numbers) > _MOST_LISTED)
        size = decimal(sum(each.bytes for each in own))
        lines.append({"Name": name, "What": f"{what} {listed}".strip(), "Count": f"{len(own):,}", "Size": size})
    return [table(lines, text_columns=2)] if lines else []
