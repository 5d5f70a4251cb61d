"""Trains a challenger to its end and puts it through the gate, for the `retrain` and `resume` flows."""

import logging
import re
from dataclasses import replace
from functools import partial
from typing import Any

from prefect import State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.states import Completed

from flows import promotion
from flows.events import RetrainingResult, announce
from flows.experiment import Experiment
from flows.scoring import Episodes
from flows.support.wording import escaped, figures
from flows.tasks.base import Job, step
from flows.tasks.locks import RetrainingLock
from flows.tasks.rounds import run_job, stopped
from flows.tracking import decisions
from flows.tracking.decisions import Decision
from flows.tracking.evidence import page_url
from flows.tracking.model import LoadedModel
from flows.tracking.registry import Version, model_name, version_of
from flows.tracking.runs import StoredRun
from flows.tracking.store import Store, open_store, retry_through_outage
from rlcore.envs.splits import Splits
from rlcore.errors import InputError, RlcoreError
from rlcore.secrets.redaction import redact_text

logger = logging.getLogger(__name__)


def decision_of(store: Store, name: str, flow_run_id: str) -> Decision | None:
    """The decision that this flow run has made, if any."""
    past = decisions.history(store, name)
    return next((each for each in past if each.flow_run_id == flow_run_id and each.was_carried_out), None)


def awaits_verdict(store: Store, run: StoredRun) -> bool:
    name = model_name(run.experiment.name)
    return run.retraining is not None and decision_of(store, name, run.retraining["flow_run_id"]) is None


@step("evaluate champion")
def evaluate_champion(champion: LoadedModel, experiment: Experiment, number: int) -> Experiment:
    """Log the champion's return on the validation environment. Returning the experiment links Prefect's tasks."""
    if not experiment.has_environment:
        return experiment
    try:
        episodes = Episodes.fresh(experiment, experiment.evaluation.episodes, f"before {number}")
        result = episodes.play(champion.policy, Splits(experiment).selection)
        get_run_logger().info("The champion, %s, earns %.6g today.", champion.version.uri, result.mean)
    except RlcoreError as error:
        if experiment.warm_start == champion.version.uri and isinstance(error, InputError):
            raise InputError(f"{error} If the spaces have changed, retrain from scratch.") from None
        get_run_logger().warning("The champion cannot play: %s", redact_text(str(error)))
    return experiment


@step("judge", retry=True)
def judge(challenger: Version, experiment: Experiment, origin: dict[str, Any]) -> Decision:
    """Play both on the same fresh episodes, try the model in a fresh process, and move the alias if it has won."""
    return promotion.challenge(open_store(), challenger, experiment, **origin)


def finish_challenger(work: Job | StoredRun, lock: RetrainingLock, origin: dict[str, Any]) -> State[Any]:
    """Train a job to its end, or take a finished run, and put its model through the gate. See `promotion.challenge`."""
    result = None
    if isinstance(work, StoredRun):
        run_id, model = work.id, work.model_uri
    elif result := run_job(work):
        run_id, model = result.run_id, result.model_uri
    else:
        return stopped(f"Stopped at step {work.trainer.steps:,}.")
    if not lock.confirm():
        return stopped(f"{model} has no verdict yet.")
    challenger = retry_through_outage(partial(version_of, open_store(), model))
    decision = judge(challenger, work.experiment, origin)
    if result and decision.promoted:
        result = replace(result, champion_uri=challenger.uri)
    return report_verdict(RetrainingResult(challenger.name, run_id, decision, result))


def report_verdict(result: RetrainingResult) -> State[Any]:
    decision = result.decision
    announce(result)
    try:
        _create_artifact(result.name, decision)
    except Exception as error:  # The decision is in MLflow, and holds even if Prefect's server is down.
        logger.warning("The verdict was not stored in Prefect: %s", error)
    return Completed(name="Promoted" if decision.promoted else "Refused", message=decision.why, data=result)


def _create_artifact(name: str, decision: Decision) -> None:
    """Store the verdict as an artifact of the flow run. Prefect's list shows only its key and its description."""

    def row(role: str, version: int | None, value: float | None) -> str:
        return f"| {role} | {version or ''} | {'' if value is None else f'{value:.6g}'} |"

    headline = f"{decision.verdict.capitalize()}: version {decision.challenger_version} of {escaped(name)}"
    lines = [
        *(f"## {headline}", "", escaped(decision.why), "", "| | Version | Return |", "|---|---|---|"),
        row("Champion", decision.previous_version, decision.champion_return),
        row("Challenger", decision.challenger_version, decision.challenger_return),
        *(f"| {escaped(key)} | | {each['return_mean']:.6g} |" for key, each in decision.baselines.items()),
        *(["", f"Metrics: {escaped(figures(decision.metrics))}"] if decision.metrics else []),
        *(["", f"Since the champion: {escaped(decision.changes)}"] if decision.changes else []),
        *("", f"[Page of evidence]({page_url(open_store(), Version(name, decision.challenger_version or 0))})"),
        *(["", f"Reason: {escaped(decision.reason)}"] if decision.reason else []),
    ]
    key = "-".join(["verdict", *re.findall("[a-z0-9]+", name.lower())])
    create_markdown_artifact("\n".join(lines), key, headline)
