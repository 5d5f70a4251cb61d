"""Gives orders to workers, and again to another when one is lost."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import replace

from flows.executors.local import LocalCrew
from flows.executors.machine import Machine
from flows.executors.orders import Crew, Lost, Order, Outcome, Unfinished, outcome_of, run_of
from flows.experiment import Experiment
from flows.tasks.base import Scope
from flows.tracking.abandoned import close_abandoned
from flows.tracking.store import open_store, patiently
from rlcore.errors import InputError

logger = logging.getLogger(__name__)


class Dispatcher:
    """For the flow's own thread. Each order that is under way has a thread that waits for it."""

    def __init__(self, crew: Crew, threads: ThreadPoolExecutor, scope: Scope) -> None:
        self._crew, self._threads, self._stop, self._tags = crew, threads, scope.stop, scope.tags
        self._pending: dict[Future[Outcome], Order] = {}
        self._shares: dict[str, float] = {}

    @property
    def has_room(self) -> bool:
        return len(self._pending) < self._crew.slots and not self._stop.is_set()

    def submit(self, order: Order) -> None:
        order = replace(order, tags=self._tags | order.tags)
        self._pending[self._threads.submit(copy_context().run, self._see_through, order)] = order

    def outcomes(self, on_progress: Callable[[float], None] = lambda runs: None) -> Iterator[tuple[Order, Outcome]]:
        """Each as it ends, also of orders submitted meanwhile. `on_progress` gets the sum of the runs' done shares."""
        while self._pending:
            ended, _ = wait(self._pending, 0.2, FIRST_COMPLETED)
            if self._stop.is_set():
                self._crew.halt()
            for future in [future for future in self._pending if future in ended]:
                order = self._pending.pop(future)
                self._shares.pop(order.key, None)
                yield order, future.result()
            on_progress(sum(self._shares.copy().values()))

    def _see_through(self, order: Order) -> Outcome:
        store, losses, reason = open_store(), 0, ""
        while True:
            run = patiently(lambda: run_of(store, order), self._stop.is_set)
            run_id, outcome = run.info.run_id if run else None, outcome_of(run)
            if outcome is None and self._stop.is_set():
                outcome = Outcome("stopped", run_id)
            elif outcome is None and losses == self._crew.attempts:
                outcome = Outcome("failed", run_id, error=f"It was lost {losses} times: {reason}.")
            if outcome:
                if run and run.info.status == "RUNNING":
                    _end(run.info.run_id, outcome)
                return outcome
            if losses:
                logger.warning("The run of %s goes on from its latest checkpoint, as %s.", order.label, reason)
            try:
                return self._crew.attempt(order, lambda share: self._shares.update({order.key: share}))
            except Unfinished as unfinished:
                if unfinished.outcome.status != "stopped":
                    return unfinished.outcome
                losses, reason = losses + 1, "its worker was told to stop"
            except Lost as lost:
                losses, reason = losses + 1, str(lost)


def _end(run_id: str, outcome: Outcome) -> None:
    """For a worker that could not."""
    client = open_store().client
    if outcome.error:
        client.set_tag(run_id, "error", outcome.error)
    client.set_terminated(run_id, {"finished": "FINISHED", "failed": "FAILED"}.get(outcome.status, "KILLED"))


def _crew(experiment: Experiment) -> Crew:
    if experiment.resources.ray is None:
        return LocalCrew(experiment, Machine.this())
    try:
        from flows.executors.cluster import RayCrew
    except ModuleNotFoundError as error:
        if error.name not in ("ray", "prefect_ray"):
            raise
        raise InputError("a Ray cluster needs rlcore's `ray` extra, which is not installed") from None
    return RayCrew(experiment)


@contextmanager
def dispatching(experiment: Experiment, scope: Scope) -> Iterator[Dispatcher]:
    """Raises InputError at once if the experiment's `resources` cannot be had."""
    crew = _crew(experiment)
    try:
        with ThreadPoolExecutor(crew.slots) as threads, closing(crew), _stopping_on_error(scope.stop):
            yield Dispatcher(crew, threads, scope)
    finally:
        close_abandoned(open_store())


@contextmanager
def _stopping_on_error(stop: threading.Event) -> Iterator[None]:
    """Threads would otherwise give their orders to new workers."""
    try:
        yield
    except BaseException:
        stop.set()
        raise
