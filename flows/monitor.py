"""The monitoring flow: play the champion again, and ask for a retraining if its return has shifted."""

import logging
from dataclasses import dataclass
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
from flows.scoring import score_on_new_episodes
from flows.tasks.base import step
from flows.tracking import decisions
from flows.tracking.model import LoadedModel, fetch
from flows.tracking.registry import require_champion
from flows.tracking.store import open_store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MonitorResult:
    """The champion's return in one check, beside its baseline."""

    name: str
    champion_version: int
    shifted: bool
    return_mean: float
    baseline_return: float | None = None
    p_value: float | None = None
    event_id: str | None = None


def has_shifted(before: Sample, current: Sample, settings: MonitorSettings) -> bool:
    """Whether the return has changed clearly. A rise counts too: the environment has changed, and may offer more."""
    least = 0.05 * max(abs(before.mean), before.std) if settings.min_effect is None else settings.min_effect
    return abs(current.mean - before.mean) >= least and shift_p_value(before, current) < settings.level


@step("evaluate champion")
def evaluate_champion(champion: LoadedModel, experiment: Experiment) -> Sample:
    score = score_on_new_episodes(champion.policy, experiment, experiment.monitor.episodes, str(flow_run.id))
    return Sample.of(score.distinct_returns)


@storing_no_secrets
@flow(name="monitor", flow_run_name="monitor {name}", persist_result=False, **HOOKS)
def monitor(name: str, overrides: list[str] | None = None) -> Any:
    """Play the champion on new episodes, and ask for a retraining if its return has shifted.

    Args:
        name: The registered model.
        overrides: KEY=VALUE changes to the champion's settings. The retraining gets them too.
    """
    store = open_store()
    version = require_champion(store, name)
    name, champion = version.name, fetch(version)
    overrides = with_block_values(overrides or [])
    experiment = with_overrides(champion.experiment, parse_overrides(overrides))
    decided, known = len(decisions.history(store, name)), decisions.baselines(store, name, version)
    digests = [environment_digest(each) for each in (experiment, champion.experiment)]
    digests.append(environment_digest(champion.experiment, with_secrets=True))
    baseline = next((each for digest in digests for each in known if each.environment == digest), None)
    current = evaluate_champion(champion, experiment)
    if baseline is None:
        decisions.set_baseline(store, name, decisions.Baseline(version.number, digests[0], current, decided))
        result = MonitorResult(name, version.number, False, current.mean)
        return Completed(name="Baseline", message=f"The champion earns {current.mean:.6g}.", data=result)
    before, event_id = baseline.returns, None
    message = f"The champion earns {current.mean:.6g}, against a baseline of {before.mean:.6g}."
    if shifted := has_shifted(before, current, experiment.monitor):
        event_id = triggers.raise_event(name, overrides, reason=message, after_decision=decided)
        if obstacle := triggers.why_no_automation():
            logger.warning("No retraining follows, as %s.", obstacle)
    p_value = shift_p_value(before, current)
    result = MonitorResult(name, version.number, shifted, current.mean, before.mean, p_value, event_id)
    return Completed(name="Shifted" if shifted else "Steady", message=message, data=result)
