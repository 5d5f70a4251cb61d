"""Submits run requests to an executor, and retries those whose worker is lost."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import replace

from flows.executors.base import Executor, Outcome, RunFailed, RunRequest, WorkerLost, find_run, stored_outcome
from flows.executors.local import LocalExecutor
from flows.executors.machine import Machine
from flows.experiment import Experiment
from flows.tasks.base import Scope
from flows.tracking.abandoned import close_abandoned
from flows.tracking.store import open_store, retry_through_outage
from rlcore.errors import InputError

logger = logging.getLogger(__name__)


class Dispatcher:
    """Call its methods from the flow's thread only. Each request in progress has a thread that waits for it."""

    def __init__(self, executor: Executor, threads: ThreadPoolExecutor, scope: Scope) -> None:
        self._executor, self._threads, self._stop, self._tags = executor, threads, scope.stop, scope.tags
        self._pending: dict[Future[Outcome], RunRequest] = {}
        self._progress: dict[str, float] = {}

    @property
    def has_room(self) -> bool:
        return len(self._pending) < self._executor.slots and not self._stop.is_set()

    def submit(self, request: RunRequest) -> None:
        request = replace(request, tags=self._tags | request.tags)
        self._pending[self._threads.submit(copy_context().run, self._execute_with_retries, request)] = request

    def outcomes(self, on_progress: Callable[[float], None] = lambda _: None) -> Iterator[tuple[RunRequest, Outcome]]:
        """Yield each outcome as its run ends, including those of requests that are submitted in the meantime.

        `on_progress` gets the summed progress of the unfinished runs, each of which counts from 0 to 1.
        """
        while self._pending:
            ended, _ = wait(self._pending, 0.2, FIRST_COMPLETED)
            if self._stop.is_set():
                self._executor.request_stop()
            for future in [future for future in self._pending if future in ended]:
                request = self._pending.pop(future)
                self._progress.pop(request.key, None)
                yield request, future.result()
            on_progress(sum(self._progress.copy().values()))

    def _execute_with_retries(self, request: RunRequest) -> Outcome:
        store, losses, reason = open_store(), 0, ""
        while True:
            run = retry_through_outage(lambda: find_run(store, request), self._stop.is_set)
            run_id, outcome = run.info.run_id if run else None, stored_outcome(run)
            if outcome is None and self._stop.is_set():
                outcome = Outcome("stopped", run_id)
            elif outcome is None and losses == self._executor.attempts:
                outcome = Outcome("failed", run_id, error=f"It was lost {losses} times: {reason}.")
            if outcome:
                if run and run.info.status == "RUNNING":
                    _end_run(run.info.run_id, outcome)
                return outcome
            if losses:
                logger.warning("The run of %s goes on from its latest checkpoint, as %s.", request.label, reason)
            try:
                outcome = self._executor.execute(request, lambda done: self._progress.update({request.key: done}))
                if outcome.status != "stopped":
                    return outcome
                losses, reason = losses + 1, "its worker was told to stop"
            except RunFailed as failure:
                return failure.outcome
            except WorkerLost as lost:
                losses, reason = losses + 1, str(lost)


def _end_run(run_id: str, outcome: Outcome) -> None:
    """End an MLflow run that its worker left in the state RUNNING."""
    client = open_store().client
    if outcome.error:
        client.set_tag(run_id, "error", outcome.error)
    client.set_terminated(run_id, {"finished": "FINISHED", "failed": "FAILED"}.get(outcome.status, "KILLED"))


def _create_executor(experiment: Experiment) -> Executor:
    nodes = experiment.resources.nodes
    if nodes > 1 and min(experiment.environment.workers or 0, experiment.count) < nodes:
        raise InputError(
            f"resources.nodes is {nodes}, so environment.workers and environment.count must be at least that"
        )
    if experiment.resources.ray is None:
        return LocalExecutor(experiment, Machine.this())
    try:
        from flows.executors.cluster import RayExecutor
    except ModuleNotFoundError as error:
        if error.name not in ("ray", "prefect_ray"):
            raise
        raise InputError("a Ray cluster needs rlcore's `ray` extra, which is not installed") from None
    return RayExecutor(experiment)


@contextmanager
def dispatching(experiment: Experiment, scope: Scope) -> Iterator[Dispatcher]:
    """Raises InputError at once if the experiment's `resources` are not available."""
    executor = _create_executor(experiment)
    try:
        with ThreadPoolExecutor(executor.slots) as threads, closing(executor):
            try:
                yield Dispatcher(executor, threads, scope)
            except BaseException:
                scope.stop.set()  # Otherwise the threads would retry their requests on new workers.
                raise
    finally:
        close_abandoned(open_store())
