"""The retraining flow: evaluate the champion, train a challenger, and promote it only if it is clearly better."""

import hashlib
import json
import time
from typing import Any

from prefect import State, flow
from prefect.runtime import deployment, flow_run
from prefect.states import Completed

from flows.events import RetrainingResult, announce
from flows.experiment import Experiment, parse_overrides, with_overrides
from flows.promotion import Model, fetch
from flows.sealing import unsealed
from flows.support.interrupts import stop_on_signals
from flows.tasks.base import Scope
from flows.tasks.environment import earlier_attempt, restore, set_up
from flows.tasks.judging import evaluate_champion, judge, report
from flows.tasks.rounds import carry_out, stopped
from flows.tasks.turns import take_turn
from flows.tracking import decisions
from flows.tracking.decisions import Decision
from flows.tracking.registry import require_champion, version_of
from flows.tracking.store import open_store
from rlcore.errors import InputError


@flow(name="retrain", flow_run_name="retrain {name}", persist_result=False)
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
    store, deployed = open_store(), bool(deployment.id)
    name, overrides = require_champion(store, name).name, unsealed(overrides)
    request = hashlib.sha256(json.dumps([steps, overrides or [], from_scratch]).encode()).hexdigest()[:16]
    with stop_on_signals() as stop, Scope(stop) as scope:
        if not take_turn(scope, name, request if deployed and flow_run.run_count <= 1 else None, stop):
            return stopped("It had not begun.") if stop.is_set() else _merged("The same retraining is waiting already.")
        past, attempt, began = decisions.history(store, name), earlier_attempt(store), time.time()
        if own := [decision for decision in past if decision.flow_run_id == str(flow_run.id)]:
            if own[0] == past[-1]:  # It crashed while it carried its decision out.
                decisions.enact(store, name, own[0])
            return _concluded(name, own[0], attempt.id if attempt else None)
        asked = flow_run.scheduled_start_time.timestamp()
        for decision in past if deployed and not attempt else ():
            is_later = after_decision is not None and decision.number > after_decision
            if is_later or (decision.request == request and (decision.began or 0) > asked):
                return _merged(f"Decision {decision.number} came from a later look at the same question.")

        if attempt and attempt.finished:
            experiment, run_id, challenger = attempt.experiment, attempt.id, version_of(store, attempt.model_uri)
        else:
            if attempt:
                job = restore(attempt.id, None, scope)
            else:
                champion = fetch(require_champion(store, name))
                experiment = challengers_experiment(champion, steps, overrides, from_scratch, len(past))
                job = set_up(evaluate_champion(champion, experiment, len(past) + 1), scope)
            if (result := carry_out(job)) is None:
                return stopped(f"Stopped at step {job.trainer.steps:,}.")
            experiment, run_id, challenger = job.experiment, result.run_id, version_of(store, result.model_uri)
        origin = {"reason": reason[:200], "request": request, "began": None if attempt else began}
        return _concluded(name, judge(challenger, experiment, origin | {"flow_run_id": str(flow_run.id)}), run_id)


def challengers_experiment(
    champion: Model, steps: int | None, overrides: list[str] | None, from_scratch: bool, decided: int
) -> Experiment:
    """The champion's settings with a new seed, so that a challenger that was refused is not simply made again."""
    training: dict[str, Any] = {"seed": champion.experiment.training.seed + max(decided, 1)}
    training |= {} if from_scratch else {"demonstrations": None}
    start = {"warm_start": None if from_scratch else champion.version.uri, "training": training}
    budget = [{"training": {"steps": steps}}] if steps is not None else []
    changed = with_overrides(champion.experiment, [start, *budget, *parse_overrides(overrides or ())])
    if changed.name != champion.experiment.name:
        raise InputError("--set: a challenger keeps its champion's name")
    return changed


def _merged(why: str) -> State[Any]:
    return Completed(name="Merged", message=why)


def _concluded(name: str, decision: Decision, run_id: str | None) -> State[Any]:
    report(name, decision)
    result = RetrainingResult(name, run_id, decision)
    announce(result)
    return Completed(name="Promoted" if decision.promoted else "Refused", message=decision.why, data=result)
