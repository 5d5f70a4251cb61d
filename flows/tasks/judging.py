"""Tasks that weigh a challenger against the champion."""

import re
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from flows import promotion
from flows.experiment import Experiment
from flows.support.wording import escaped
from flows.tasks.base import step
from flows.tracking.decisions import Decision
from flows.tracking.registry import Version
from flows.tracking.store import open_store
from rlcore.errors import InputError, RlcoreError
from rlcore.secrets.redaction import redact_text


@step("evaluate champion")
def evaluate_champion(champion: promotion.Model, experiment: Experiment, number: int) -> Experiment:
    """Before any time is spent on training, see how the champion does today. Returns the experiment, for the graph."""
    try:
        result = promotion.play(champion.policy, experiment, experiment.evaluation.episodes, f"before {number}")
        get_run_logger().info("The champion, %s, earns %.6g today.", champion.version.uri, result.mean)
    except RlcoreError as error:
        if experiment.warm_start == champion.version.uri and isinstance(error, InputError):
            raise InputError(f"{error} If the spaces have changed, retrain from scratch.") from None
        get_run_logger().warning("The champion cannot play: %s", redact_text(str(error)))
    return experiment


@step("judge", patient=True)
def judge(challenger: Version, experiment: Experiment, origin: dict[str, Any]) -> Decision:
    """Play both on the same fresh episodes, try the model in a fresh process, and move the alias if it has won."""
    return promotion.challenge(open_store(), challenger, experiment, **origin)


def report(name: str, decision: Decision) -> None:
    """The verdict as an artifact of the flow run. Its card shows only the key and the description."""

    def row(role: str, version: int | None, value: float | None) -> str:
        return f"| {role} | {version or ''} | {'' if value is None else f'{value:.6g}'} |"

    headline = f"{decision.verdict.capitalize()}: version {decision.challenger_version} of {escaped(name)}"
    lines = [
        *(f"## {headline}", "", escaped(decision.why), "", "| | Version | Return |", "|---|---|---|"),
        row("Champion", decision.previous_version, decision.champion_return),
        row("Challenger", decision.challenger_version, decision.challenger_return),
        *(["", f"Reason: {escaped(decision.reason)}"] if decision.reason else []),
    ]
    key = "-".join(["verdict", *re.findall("[a-z0-9]+", name.lower())])
    create_markdown_artifact("\n".join(lines), key, headline)
