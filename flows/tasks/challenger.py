"""Takes a challenger from wherever it has got to its verdict, for the flows that retrain and that resume."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from prefect import State
from prefect.states import Completed

from flows.events import RetrainingResult, announce
from flows.tasks.base import Job
from flows.tasks.judging import judge, report
from flows.tasks.locks import RetrainingLock
from flows.tasks.rounds import carry_out, stopped
from flows.tracking import decisions
from flows.tracking.decisions import Decision
from flows.tracking.registry import model_name, version_of
from flows.tracking.runs import StoredRun, find_run
from flows.tracking.store import Store, open_store, patiently

logger = logging.getLogger(__name__)


def decision_of(store: Store, name: str, flow_run_id: str) -> Decision | None:
    """The one that a retraining has come to."""
    past = decisions.history(store, name)
    return next((each for each in past if each.flow_run_id == flow_run_id and each.was_carried_out), None)


def awaits_verdict(store: Store, run: StoredRun) -> bool:
    name = model_name(run.experiment.name)
    return run.retraining is not None and decision_of(store, name, run.retraining["flow_run_id"]) is None


def finish_challenger(work: Job | StoredRun, lock: RetrainingLock, **origin: Any) -> State[Any]:
    """Train a job, or take a run that has finished. Then judge its model. `origin` goes into the decision."""
    store, result = open_store(), None
    if isinstance(work, Job):
        if (result := carry_out(work)) is None:
            return stopped(f"Stopped at step {work.trainer.steps:,}.")
        run, model = patiently(partial(find_run, store, result.run_id)), result.model_uri
    else:
        run, model = work, work.model_uri
    if not lock.confirm():
        return stopped(f"{model} has no verdict yet.")
    challenger = version_of(store, model)
    decision = judge(challenger, run.experiment, (run.retraining or {}) | origin)
    if result and decision.promoted:
        result = replace(result, champion_uri=challenger.uri)
    return concluded(RetrainingResult(challenger.name, run.id, decision, result))


def concluded(result: RetrainingResult) -> State[Any]:
    decision = result.decision
    announce(result)
    try:
        report(result.name, decision)
    except Exception as error:  # The decision stands, with or without Prefect's server.
        logger.warning("The verdict was not stored in Prefect: %s", error)
    return Completed(name="Promoted" if decision.promoted else "Refused", message=decision.why, data=result)
