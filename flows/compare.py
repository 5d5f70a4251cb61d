"""The comparison as a flow, for deployments. `rlcore compare` does the same without waiting for a Prefect server."""

from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.states import Completed

from flows.parameters import flow_run_name
from flows.support.wording import escaped, number
from flows.tasks.links import link_to_mlflow


@flow(name="compare", flow_run_name=flow_run_name, persist_result=False)
def compare(name: str) -> Any:
    """Rank an experiment's groups of seeds, and log the report to MLflow.

    Args:
        name: The MLflow experiment.
    """
    from flows.comparison import compare_runs

    comparison = compare_runs(name)
    link_to_mlflow("The runs in MLflow", comparison.view_url)
    lines = [f"[The report]({comparison.report_url})", ""] if comparison.report_url else []
    for ranking in comparison.rankings:
        lines += [f"## {escaped(ranking.environment)}", "", escaped(ranking.verdict.why), ""]
        lines += [escaped(ranking.changes), ""] if ranking.changes else []
        lines += ["| Group | Seeds | Not counted | Return, IQM |", "|---|---|---|---|"]
        for group in ranking.groups[:50]:
            score = "" if group.return_iqm is None else number(group.return_iqm)
            lines.append(f"| {escaped(group.name)} | {group.seeds} | {group.not_counted} | {score} |")
        lines.append("")
    create_markdown_artifact("\n".join(lines), "comparison", f"The groups of {escaped(comparison.name)}")
    why = " ".join(ranking.verdict.why for ranking in comparison.rankings)
    return Completed(name="Winner" if comparison.winner else "Undecided", message=why, data=comparison)
