"""What all tasks share."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from threading import Event
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from flows.tracking.store import is_transient

if TYPE_CHECKING:
    from flows.experiment import Experiment
    from flows.tracking.registry import Version
    from flows.tracking.runs import TrackedRun
    from rlcore import Trainer

P = ParamSpec("P")
R = TypeVar("R")

started_task_runs: defaultdict[UUID | None, set[UUID]] = defaultdict(set)
"""The task runs of this process by flow run, so that a command can wait until the server has them all."""


def step(name: str, **options: Any) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A task that works on live objects: it is never skipped, and its result is not stored."""

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        @wraps(function)
        def noted(*arguments: P.args, **keywords: P.kwargs) -> R:
            if context := TaskRunContext.get():
                started_task_runs[context.task_run.flow_run_id].add(context.task_run.id)
            return function(*arguments, **keywords)

        named: dict[str, Any] = {"task_run_name": name} | options
        return task(name=name, cache_policy=NO_CACHE, persist_result=False, **named)(noted)

    return decorate


def may_pass(_task: Any, _run: Any, state: State[Any]) -> bool:
    """Whether a task failed because the store was away, so that it is worth another try."""
    return isinstance(state.data, BaseException) and is_transient(state.data)


class Scope(ExitStack):
    """What a flow run has opened, and whether it has been asked to stop."""

    def __init__(self, stop: Event) -> None:
        super().__init__()
        self.stop = stop


class Job:
    """A trainer and its MLflow run. Not a dataclass, which Prefect would search through at every task."""

    def __init__(self, experiment: "Experiment", trainer: "Trainer", run: "TrackedRun", scope: Scope) -> None:
        self.experiment, self.trainer, self.run, self.scope = experiment, trainer, run, scope

    version: "Version"
    """Once its policy is registered."""
