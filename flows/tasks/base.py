"""What all tasks share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import flow_run

from flows.experiment import Experiment
from flows.services import record
from flows.tracking.runs import FLOW_RUN_TAG, FLOW_RUN_URL_TAG, TrackedRun
from flows.tracking.store import is_transient, retry_through_outage
from rlcore.secrets.redaction import redact_error

if TYPE_CHECKING:
    from rlcore import Trainer

P = ParamSpec("P")
R = TypeVar("R")


started_task_runs: defaultdict[UUID | None, set[UUID]] = defaultdict(set)
"""The task runs of this process by flow run, so that a command can wait until the server has them all."""


_recording: ContextVar[bool] = ContextVar("recording", default=True)


def step(name: str, retry: bool = False, **options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function a Prefect task that is never cached and whose result is not stored, as it works on live objects.

    With `retry`, the task is tried again if it fails because the MLflow store is unreachable.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def tracked(*arguments: P.args, **keywords: P.kwargs) -> R:
            if context := TaskRunContext.get():
                started_task_runs[context.task_run.flow_run_id].add(context.task_run.id)
            try:
                return function(*arguments, **keywords)
            except Exception as error:
                redact_error(error)  # Prefect stores its text, and logs its traceback.
                raise

        named: dict[str, Any] = {"task_run_name": name} | (_RETRIES if retry else {}) | options
        prefect_task = task(name=name, cache_policy=NO_CACHE, persist_result=False, **named)(tracked)

        @wraps(function)
        def call(*arguments: P.args, **keywords: P.kwargs) -> R:
            if _recording.get():
                return prefect_task(*arguments, **keywords)
            plain = partial(function, *arguments, **keywords)
            return retry_through_outage(plain) if retry else plain()

        return call

    return decorate


@contextmanager
def as_one_task() -> Iterator[None]:
    """Run the tasks in this block as plain calls. A search would otherwise create thousands of Prefect task runs."""
    token = _recording.set(False)
    try:
        yield
    finally:
        _recording.reset(token)


def _failed_by_outage(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


_RETRIES = {"retries": 3, "retry_delay_seconds": [1, 5, 15], "retry_condition_fn": _failed_by_outage}


def is_deployed() -> bool:
    """Whether a worker runs this flow. `prefect.runtime` is not used, as it asks the server, which may be down."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


class Scope(ExitStack):
    """The resources that a flow run must close, the event that asks it to stop, and the `tags` for its MLflow runs."""

    def __init__(self, stop: Event, tags: Mapping[str, str] | None = None) -> None:
        super().__init__()
        own = {FLOW_RUN_TAG: str(flow_run.id), FLOW_RUN_URL_TAG: record.flow_run_link(flow_run.id)}
        self.stop, self.tags = stop, own | dict(tags or {})
        if is_deployed():
            closed = Event()
            self.callback(closed.set)
            Thread(target=self._stop_when_paused, args=(FlowRunContext.get(), closed), daemon=True).start()

    def _stop_when_paused(self, context: FlowRunContext, closed: Event) -> None:
        """Stop as soon as the run is paused in the UI. Prefect itself would wait for the end of the round."""
        while not closed.wait(0.2):
            if context.flow_run_suspension_request.is_requested():
                return self.stop.set()


class Job:
    """A trainer and its MLflow run. It is no dataclass, because Prefect would traverse that at every task call."""

    def __init__(self, experiment: Experiment, trainer: "Trainer", run: TrackedRun, scope: Scope) -> None:
        self.experiment, self.trainer, self.run, self.scope = experiment, trainer, run, scope
