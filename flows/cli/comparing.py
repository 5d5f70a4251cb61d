"""`rlcore compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import RenderableType
from rich.text import Text
from typer import Argument, Option

from flows.cli.options import Json, require_html
from flows.cli.output import output, table, view_rows
from flows.support.startup import without_collection
from flows.support.wording import number, span

if TYPE_CHECKING:
    from flows.analysis.ranking import Ranking


def compare(
    name: Annotated[str, Argument(metavar="NAME", help="An experiment.", show_default=False)],
    out: Annotated[Path | None, Option(metavar="FILE", help="The HTML report. By default in the home.")] = None,
    _json: Json = False,
) -> None:
    """Rank an experiment's groups of seeds, and name a winner only if the evidence supports one."""
    require_html(out)
    with without_collection():
        from flows.comparison import compare_runs
        from flows.tracking.store import open_store

        found = compare_runs(name, out)
    rankings = found.rankings
    data = {
        "name": found.name,
        "winner": found.winner,
        "verdict": rankings[0].verdict.kind if len(rankings) == 1 else "different environments",
        "groups": [asdict(x) | {"limits_met": not x.broken_limits} for ranking in rankings for x in ranking.groups],
        "environments": [
            {"name": each.environment, "verdict": each.verdict.kind, "winner": each.verdict.winner}
            | {"why": each.verdict.why, "random_return": each.random_return, "changes": each.changes}
            | {"baselines": each.baselines}
            for each in rankings
        ],
        "report": str(found.report),
        "report_url": found.report_url,
        "view_url": found.view_url,
    }
    parts = [part for ranking in rankings for part in _shown(ranking)]
    if len(rankings) > 1:
        parts.append(Text(f"These {len(rankings)} environments differ, and are not ranked against each other.\n"))
    rows = [("Report", str(found.report)), *([("In MLflow", found.report_url)] if found.report_url else [])]
    output.result(data, [*rows, *view_rows(found.view_url, not open_store().ui_command())], parts)


def _shown(ranking: "Ranking") -> list[RenderableType]:
    rows = [
        {
            "Group": group.name,
            "Settings that differ": "\n".join(f"{key}={value}" for key, value in group.settings.items()),
            "Seeds": str(group.seeds),
            "Not counted": group.not_counted,
            "Return, IQM": "" if group.return_iqm is None else number(group.return_iqm),
            "Range": f"{number(min(group.returns))} to {number(max(group.returns))}" if group.seeds > 1 else "",
            "95% interval": span(group.return_interval),
            **{f"{key} ": number(group.metrics[key]) if key in group.metrics else "" for key in ranking.metric_names},
            "Limits": ("broken" if group.broken_limits else "kept") if ranking.has_limits and group.seeds else "",
            "Steps": f"{group.steps:,}",
            "Seconds": "" if group.train_seconds is None else number(group.train_seconds),
        }
        for group in ranking.groups
    ]
    baseline = "" if ranking.random_return is None else f", where random actions earn {number(ranking.random_return)}"
    baseline += (
        "".join(f", and {name} {number(value)}" for name, value in ranking.baselines.items()) if baseline else ""
    )
    return [
        Text.assemble((ranking.environment, "bold"), baseline),
        *([Text(ranking.changes)] if ranking.changes else []),
        table(rows, text_columns=2),
        Text.assemble(("Verdict: ", "bold"), f"{ranking.verdict.kind}. {ranking.verdict.why}\n"),
    ]
