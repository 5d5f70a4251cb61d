"""The retraining flow: evaluate the champion, train a challenger, and promote it only if it is clearly better."""

import json
import time
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Completed

from flows.events import RetrainingResult
from flows.experiment import Experiment, parse_overrides, with_overrides
from flows.experiment.groups import digest
from flows.hooks import HOOKS
from flows.parameters import flow_run_name, storing_no_secrets, with_block_values, without_secrets
from flows.support.interrupts import stop_on_signals
from flows.tasks.base import Scope, is_deployed
from flows.tasks.challenger import decision_of, evaluate_champion, finish_challenger, report_verdict
from flows.tasks.environment import earlier_attempt, restore, set_up
from flows.tasks.links import link_to_mlflow
from flows.tasks.locks import RetrainingLock
from flows.tasks.rounds import stopped
from flows.tracking import decisions
from flows.tracking.model import LoadedModel, fetch
from flows.tracking.registry import require_champion
from flows.tracking.results import find_experiment
from flows.tracking.runs import RETRAINING_TAG
from flows.tracking.store import open_store
from rlcore.errors import InputError


@storing_no_secrets
@flow(name="retrain", flow_run_name=flow_run_name, persist_result=False, **HOOKS)
def retrain(
    name: str,
    steps: int | None = None,
    overrides: list[str] | None = None,
    from_scratch: bool = False,
    reason: str = "",
    after_decision: int | None = None,
) -> Any:
    """Train a challenger, and promote it only if it clearly beats the champion on the same fresh episodes.

    Args:
        name: The registered model.
        steps: New steps to train for. By default as many as the champion had.
        overrides: KEY=VALUE changes to the champion's settings, such as agent.discount=0.9.
        from_scratch: Start from new weights instead of the champion's.
        reason: Why, for the history.
        after_decision: Do nothing if there has been a decision since the one with this number. The monitor sets it.
    """
    store, deployed = open_store(), is_deployed()
    name, overrides = require_champion(store, name).name, with_block_values(overrides or [])
    request = digest([steps, without_secrets({"overrides": overrides})["overrides"], from_scratch])
    origin: dict[str, Any] = {"reason": reason[:200], "request": request, "flow_run_id": str(flow_run.id)}
    with stop_on_signals() as stop, Scope(stop, {RETRAINING_TAG: json.dumps(origin)}) as scope:
        # The challenger's run exists only after any wait for the lock, and after the champion has played.
        link_to_mlflow("Its runs in MLflow", store.runs_url(find_experiment(store, name)[0], flow_run.id))
        lock = RetrainingLock(scope, name, stop)
        if not lock.acquire(request if deployed and not earlier_attempt(store) else None):
            return stopped("It had not begun.") if stop.is_set() else _merged("The same retraining is waiting already.")
        decisions.settle(store, name)
        past, attempt, began = decisions.history(store, name), earlier_attempt(store), time.time()
        if own := decision_of(store, name, origin["flow_run_id"]):
            return report_verdict(RetrainingResult(name, attempt.id if attempt else None, own))
        if attempt:
            return finish_challenger(attempt if attempt.finished else restore(attempt.id, None, scope), lock, origin)
        scheduled = flow_run.scheduled_start_time.timestamp()
        for decision in (each for each in past if deployed and each.was_carried_out):
            is_later = after_decision is not None and decision.number > after_decision
            if is_later or (decision.request == request and (decision.began or 0) > scheduled):
                return _merged(f"Decision {decision.number} was made after this retraining was scheduled for.")
        champion = fetch(require_champion(store, name))
        experiment = _experiment_of_challenger(champion, steps, overrides, from_scratch, len(past))
        job = set_up(evaluate_champion(champion, experiment, len(past) + 1), scope)
        return finish_challenger(job, lock, origin | {"began": began})


def _experiment_of_challenger(
    champion: LoadedModel, steps: int | None, overrides: list[str] | None, from_scratch: bool, decided: int
) -> Experiment:
    """The champion's settings with a new seed, so that a refused challenger is not simply trained again."""
    training: dict[str, Any] = {"seed": champion.experiment.training.seed + max(decided, 1)}
    training |= {} if from_scratch else {"demonstrations": None}
    start = {"warm_start": None if from_scratch else champion.version.uri, "training": training}
    budget = [{"training": {"steps": steps}}] if steps is not None else []
    experiment = with_overrides(champion.experiment, [start, *budget, *parse_overrides(overrides or ())])
    if experiment.name != champion.experiment.name:
        raise InputError("--set: a challenger keeps its champion's name")
    return experiment


def _merged(why: str) -> State[Any]:
    return Completed(name="Merged", message=why)
