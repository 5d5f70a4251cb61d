"""Prints the evidence on a policy: its figures beside those of its baselines, and its limits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from flows.cli.output import output, table
from flows.support.wording import number, span

if TYPE_CHECKING:
    from flows.analysis.evidence import Evidence
    from rlcore.evaluation.result import Estimate

_MOST_METRICS = 12


def figures_table(policy: Mapping[str, Any], baselines: Mapping[str, Mapping[str, Any]]) -> RenderableType:
    """A column for the policy and for each baseline. Each is given by the keys that it has in JSON."""
    columns = {"policy": policy} | {f"{name} " if name == "policy" else name: x for name, x in baselines.items()}

    def row(label: str, cell: Any) -> dict[str, str]:
        return {" ": label} | {name: "" if each.get("error") else cell(each) for name, each in columns.items()}

    rows = [
        row("return", lambda each: number(each["return_mean"])),
        row("policy minus it", lambda each: number(each["difference"]) if "difference_interval" in each else ""),
        row("  its interval", lambda each: span(each.get("difference_interval"))),
    ][: 3 if baselines else 1]
    for name in list(policy["metrics"])[:_MOST_METRICS]:
        rows.append(row(name, lambda each: number(each["metrics"][name]) if name in each["metrics"] else ""))  # noqa: B023
    return table(rows, text_columns=1)


def show_evidence(evidence: "Evidence") -> tuple[list[tuple[str, str]], list[RenderableType]]:
    """The labelled rows and the table to print. What the user must not miss becomes a notice, which `--json` keeps."""
    policy, data = evidence.policy, evidence.to_json()
    for name, each in evidence.baselines.items():
        if each.error:
            output.notice(f"The baseline {name} cannot play: {each.error}")
    if evidence.caveat:
        output.notice(evidence.caveat)
    interval = policy.return_interval
    spread = f"95% interval {span(interval)}, {policy.episodes} episodes" if interval else "one episode"
    environment = "training" if evidence.split == "train" else evidence.split
    rows = [("Score", f"{number(policy.return_mean)} ({spread}) on the {environment} environment")]
    rows += [("Limit", f"{x.status}: {x.metric} {x.finding}, and must be {x.rule}") for x in evidence.limits]
    return rows, [figures_table({"return_mean": policy.return_mean, "metrics": policy.metrics}, data["baselines"])]


def estimate_rows(estimate: "Estimate") -> list[tuple[str, str]]:
    logged = ("Logged", f"{number(estimate.logged_return)} on {estimate.episodes} held-out episodes")
    if not estimate.reliable:
        return [("Estimate", f"not reliable. {estimate.why}"), *([logged] if estimate.episodes else [])]
    gain = number(estimate.return_mean - estimate.logged_return)
    return [
        (
            "Estimate",
            f"{number(estimate.return_mean)} (95% interval {span(estimate.return_interval)}; {estimate.method})",
        ),
        logged,
        ("Gain", f"{gain} (95% interval {span(estimate.difference_interval)}), reliable. {estimate.why}"),
    ]
