"""The monitoring flow: ask for a retraining if the champion's return has shifted, or if it breaks a limit."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Completed

from flows import triggers
from flows.analysis.statistics import Sample, shift_p_value
from flows.experiment import Experiment, MonitorSettings, parse_overrides, with_overrides
from flows.experiment.groups import environment_digest
from flows.hooks import HOOKS
from flows.parameters import storing_no_secrets, with_block_values
from flows.scoring import Episodes
from flows.tasks.base import step
from flows.tracking import decisions
from flows.tracking.model import LoadedModel, fetch
from flows.tracking.registry import require_champion
from flows.tracking.store import open_store
from rlcore.envs.splits import inspect_for_scoring
from rlcore.errors import InputError
from rlcore.evaluation.result import Evaluation, broken_limits

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MonitorResult:
    """The champion's return in one check, beside its baseline."""

    name: str
    champion_version: int
    shifted: bool
    """Whether a retraining was asked for."""
    return_mean: float
    baseline_return: float | None = None
    p_value: float | None = None
    event_id: str | None = None
    split: str = "train"
    metrics: dict[str, float] = field(default_factory=dict)
    limits_met: bool = True
    broken_limits: tuple[str, ...] = ()


def has_shifted(before: Sample, current: Sample, settings: MonitorSettings) -> bool:
    """Whether the return has changed clearly. A rise counts too: the environment has changed, and may offer more."""
    least = 0.05 * max(abs(before.mean), before.std) if settings.min_effect is None else settings.min_effect
    return abs(current.mean - before.mean) >= least and shift_p_value(before, current) < settings.level


@step("evaluate champion")
def evaluate_champion(champion: LoadedModel, experiment: Experiment) -> Evaluation:
    episodes = Episodes.fresh(experiment, experiment.monitor.episodes, str(flow_run.id))
    return episodes.play(champion.policy, inspect_for_scoring(experiment))


@storing_no_secrets
@flow(name="monitor", flow_run_name="monitor {name}", persist_result=False, **HOOKS)
def monitor(name: str, overrides: list[str] | None = None) -> Any:
    """Play the champion on new episodes, and ask for a retraining if its return has shifted or it breaks a limit.

    Args:
        name: The registered model.
        overrides: KEY=VALUE changes to the champion's settings. The retraining gets them too.
    """
    store = open_store()
    version = require_champion(store, name)
    name, champion = version.name, fetch(version)
    overrides = with_block_values(overrides or [])
    experiment = with_overrides(champion.experiment, parse_overrides(overrides))
    if not experiment.has_environment:
        raise InputError(f"{name} has learned from a log, and has no environment in which the monitor could play it")
    decided, known = len(decisions.history(store, name)), decisions.baselines(store, name, version)
    digests = [environment_digest(each) for each in (experiment, champion.experiment)]
    digests.append(environment_digest(champion.experiment, with_secrets=True))
    baseline = next((each for digest in digests for each in known if each.environment == digest), None)
    score = evaluate_champion(champion, experiment)
    current, metrics = Sample.of(score.distinct_returns), score.checked_metrics(experiment.metrics)
    broken = tuple(broken_limits(metrics, experiment.metrics))
    result = MonitorResult(name, version.number, bool(broken), current.mean, split=score.split, metrics=metrics)
    result = replace(result, limits_met=not broken, broken_limits=broken)
    message = f"The champion earns {current.mean:.6g}"
    if baseline is None:
        decisions.set_baseline(store, name, decisions.Baseline(version.number, digests[0], current, decided))
    else:
        before = baseline.returns
        shifted = result.shifted or has_shifted(before, current, experiment.monitor)
        result = replace(result, shifted=shifted, baseline_return=before.mean, p_value=shift_p_value(before, current))
        message += f", against a baseline of {before.mean:.6g}"
    message += f". It breaks a limit: {broken[0]}." if broken else "."
    if result.shifted:
        result = replace(result, event_id=triggers.raise_event(name, overrides, reason=message, after_decision=decided))
        if obstacle := triggers.why_no_automation():
            logger.warning("No retraining follows, as %s.", obstacle)
    state = "Shifted" if result.shifted else "Steady" if baseline else "Baseline"
    return Completed(name=state, message=message, data=result)
