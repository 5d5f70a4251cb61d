"""The monitoring flow: play the champion again, and ask for a retraining if its return has shifted."""

import logging
from dataclasses import dataclass
from typing import Any

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Completed

from flows import triggers
from flows.experiment import Experiment, MonitorSettings, parse_overrides, with_overrides
from flows.hooks import HOOKS
from flows.parameters import storing_no_secrets, with_block_values
from flows.promotion import Model, environment_digest, fetch, play
from flows.support.statistics import Sample, shift_p_value
from flows.tasks.base import step
from flows.tracking import decisions
from flows.tracking.registry import require_champion
from flows.tracking.store import open_store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Look:
    """What the monitor saw."""

    name: str
    champion_version: int
    shifted: bool
    return_mean: float
    baseline_return: float | None
    p_value: float | None
    event_id: str | None


def has_shifted(before: Sample, now: Sample, settings: MonitorSettings) -> bool:
    """In either direction: a higher return also means that the world has changed, and that more may be had."""
    least = 0.05 * max(abs(before.mean), before.std) if settings.min_effect is None else settings.min_effect
    return abs(now.mean - before.mean) >= least and shift_p_value(before, now) < settings.level


@step("evaluate champion")
def look_at(champion: Model, experiment: Experiment) -> Sample:
    return Sample.of(play(champion.policy, experiment, experiment.monitor.episodes, str(flow_run.id)).distinct_returns)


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
    now = look_at(champion, experiment)
    if baseline is None:
        decisions.set_baseline(store, name, decisions.Baseline(version.number, digests[0], now, decided))
        look = Look(name, version.number, False, now.mean, None, None, None)
        return Completed(name="Baseline", message=f"The champion earns {now.mean:.6g}.", data=look)
    before, event_id = baseline.returns, None
    message = f"The champion earns {now.mean:.6g}, against a baseline of {before.mean:.6g}."
    if shifted := has_shifted(before, now, experiment.monitor):
        event_id = triggers.raise_event(name, overrides, reason=message, after_decision=decided)
        if unheard := triggers.why_unheard():
            logger.warning("No retraining follows, as %s.", unheard)
    look = Look(name, version.number, shifted, now.mean, before.mean, shift_p_value(before, now), event_id)
    return Completed(name="Shifted" if shifted else "Steady", message=message, data=look)
