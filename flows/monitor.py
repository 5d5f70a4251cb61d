"""The monitoring flow: ask for a retraining if the champion's results, its served inputs or its data have changed."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Completed

from flows import triggers, watching
from flows.analysis.drift import InputStatistics, inputs_in_score
from flows.analysis.statistics import Sample, shift_p_value
from flows.experiment import Experiment, MonitorSettings, parse_overrides, with_overrides
from flows.experiment.groups import environment_digest
from flows.hooks import HOOKS
from flows.notifications import notify
from flows.parameters import flow_run_name, storing_no_secrets, with_block_values
from flows.scoring import Episodes
from flows.services import record
from flows.tasks.base import step
from flows.tasks.links import link_to_mlflow
from flows.tracking import decisions
from flows.tracking.evidence import run_url_of
from flows.tracking.model import LoadedModel, fetch
from flows.tracking.registry import require_champion
from flows.tracking.store import open_store
from rlcore.envs.splits import inspect_for_scoring
from rlcore.evaluation.result import broken_limits

_MOST_NAMED = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MonitorResult:
    """What one check has found."""

    name: str
    champion_version: int
    shifted: bool = False
    """Whether a retraining was asked for."""
    return_mean: float | None = None
    """None for a champion that has no environment to play in."""
    baseline_return: float | None = None
    p_value: float | None = None
    event_id: str | None = None
    split: str = "train"
    metrics: dict[str, float] = field(default_factory=dict)
    limits_met: bool = True
    broken_limits: tuple[str, ...] = ()
    rows: int | None = None
    """How many served rows were tested, if there is a `monitor.record`."""
    drifted: dict[str, str] = field(default_factory=dict)
    """What is wrong with each column of the inputs that has drifted."""
    why_untested: str | None = None
    data_changes: str | None = None

    @property
    def summary(self) -> str:
        found = []
        if self.return_mean is not None:
            against = "" if self.baseline_return is None else f", against a baseline of {self.baseline_return:.6g}"
            found.append(f"The champion earns {self.return_mean:.6g}{against}.")
        found += [f"It breaks a limit: {each}." for each in self.broken_limits[:1]]
        named, others = list(self.drifted.items())[:_MOST_NAMED], len(self.drifted) - _MOST_NAMED
        drift = "; ".join(
            [*(f"{column} {finding}" for column, finding in named), *[f"and {others} more"] * (others > 0)]
        )
        found = [f"The inputs have drifted: {drift}."] * bool(drift) + found
        found += [f"The inputs were not tested, as {self.why_untested}."] if self.why_untested else []
        found += [f"{self.rows:,} served rows show no drift."] if self.rows and not (drift or self.why_untested) else []
        found += [f"The data has changed: {self.data_changes}."] if self.data_changes else []
        return " ".join(found) or "The data is unchanged."


def has_shifted(before: Sample, current: Sample, settings: MonitorSettings) -> bool:
    """Whether the return has changed clearly. A rise counts too: the environment has changed, and may offer more."""
    least = 0.05 * max(abs(before.mean), before.std) if settings.min_effect is None else settings.min_effect
    return abs(current.mean - before.mean) >= least and shift_p_value(before, current) < settings.level


@step("evaluate champion")
def evaluate_champion(
    champion: LoadedModel, experiment: Experiment, decided: int
) -> tuple[MonitorResult, InputStatistics | None]:
    """Compare its return with the baseline, or make that the baseline if there is none.

    If the model was stored without the ranges of its inputs, these episodes give them.
    """
    store, version = open_store(), champion.version
    known = decisions.baselines(store, version.name, version)
    digests = [environment_digest(each) for each in (experiment, champion.experiment)]
    digests.append(environment_digest(champion.experiment, with_secrets=True))
    baseline = next((each for digest in digests for each in known if each.environment == digest), None)
    episodes = Episodes.fresh(experiment, experiment.monitor.episodes, str(flow_run.id))
    episodes = replace(episodes, recorded=range(episodes.count if experiment.monitor.record else 0))
    score = episodes.play(champion.policy, inspect_for_scoring(experiment))
    current, metrics = Sample.of(score.distinct_returns), score.checked_metrics(experiment.metrics)
    broken = tuple(broken_limits(metrics, experiment.metrics))
    result = MonitorResult(version.name, version.number, bool(broken), current.mean, split=score.split, metrics=metrics)
    result = replace(result, limits_met=not broken, broken_limits=broken)
    inputs = champion.inputs or inputs_in_score(score)
    if baseline is None:
        decisions.set_baseline(store, version.name, decisions.Baseline(version.number, digests[0], current, decided))
        return result, inputs
    before = baseline.returns
    shifted = result.shifted or has_shifted(before, current, experiment.monitor)
    return replace(result, shifted=shifted, baseline_return=before.mean, p_value=shift_p_value(before, current)), inputs


@step("check inputs and data")
def check_inputs_and_data(champion: LoadedModel, experiment: Experiment, result: MonitorResult) -> MonitorResult:
    store, settings, digest = open_store(), experiment.monitor, None
    past = decisions.history(store, result.name)
    if settings.record:
        found = watching.check_inputs(champion, Path(settings.record), settings.drift_level, past[-1] if past else None)
        result = replace(result, rows=found.rows, drifted=dict(found.drift), why_untested=found.obstacle)
    if experiment.watches_data:
        files = watching.data_files_now(experiment)
        result = replace(result, data_changes=watching.changed_data(champion, files))
        digest = files.digest if result.data_changes else None
    if (result.drifted or digest) and watching.is_news(store, champion, len(past), result.drifted, digest):
        return replace(result, shifted=True)
    return result


@storing_no_secrets
@flow(name="monitor", flow_run_name=flow_run_name, persist_result=False, **HOOKS)
def monitor(name: str, overrides: list[str] | None = None) -> Any:
    """Ask for a retraining if the champion's return has shifted, it breaks a limit, or its inputs have drifted.

    Args:
        name: The registered model.
        overrides: KEY=VALUE changes to the champion's settings, such as monitor.record=DIR. The retraining gets them.
    """
    store = open_store()
    version = require_champion(store, name)
    link_to_mlflow("The champion's run in MLflow", run_url_of(store, version))
    name, champion = version.name, fetch(version)
    overrides = with_block_values(overrides or [])
    experiment = with_overrides(champion.experiment, parse_overrides(overrides))
    decided, result = len(decisions.history(store, name)), MonitorResult(name, version.number)
    if experiment.has_environment:
        result, inputs = evaluate_champion(champion, experiment, decided)
        champion = replace(champion, inputs=inputs)
    if experiment.monitor.record or experiment.watches_data:
        result = check_inputs_and_data(champion, experiment, result)
    message = result.summary
    if result.shifted:
        notify(name, "shifted", message, record.flow_run_link(flow_run.id), experiment.notify)
        result = replace(result, event_id=triggers.raise_event(name, overrides, reason=message, after_decision=decided))
        if obstacle := triggers.why_no_automation():
            logger.warning("No retraining follows, as %s.", obstacle)
    elif result.drifted or result.data_changes:
        return Completed(name="Unresolved", message=f"{message} The retraining for that was refused.", data=result)
    is_first = experiment.has_environment and result.baseline_return is None
    state = "Shifted" if result.shifted else "Baseline" if is_first else "Steady"
    return Completed(name=state, message=message, data=result)
