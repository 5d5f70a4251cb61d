"""`evaluate`, `promote` and `rollback` for a program of your own. Inside a Prefect flow, each call is a task."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from prefect.context import FlowRunContext

from flows import evaluation, promotion
from flows.evaluation import EvaluationResult
from flows.tasks.base import step
from flows.tracking.decisions import Decision
from flows.tracking.registry import registered_name
from flows.tracking.store import open_store

R = TypeVar("R")


def _as_task(name: str, function: Callable[..., R], *arguments: Any) -> R:
    """Outside a flow it is a plain call, since a task would start a Prefect server."""
    return (step(name)(function) if FlowRunContext.get() else function)(*arguments)


def _listed(overrides: Sequence[str]) -> list[str]:
    return [overrides] if isinstance(overrides, str) else list(overrides)


def evaluate(model: str, episodes: int | None = None, overrides: Sequence[str] = ()) -> EvaluationResult:
    """Play a registered model and its baselines, as `rlcore evaluate` does. Nothing is stored.

    Args:
        model: `NAME` for its champion, `NAME/3`, `NAME@alias` or a model URI, such as a training's `model_uri`.
        episodes: By default as many as scored the model.
        overrides: KEY=VALUE changes to its settings, such as `evaluation.test.kwargs.file=2025.csv`.
    """
    return _as_task("evaluate", evaluation.evaluate, model, episodes, _listed(overrides))


def promote(model: str, force: bool = False, overrides: Sequence[str] = (), reason: str = "a program") -> Decision:
    """Put a version through the gate, as `rlcore promote` does. A refusal is no error: see the result's `promoted`.

    Args:
        model: `NAME/3` or a model URI, such as a training's `model_uri`.
        force: Promote it even if the gate refuses it. It must still load and act.
        overrides: KEY=VALUE changes to the gate's settings, such as `promotion.margin=5`.
        reason: Why, for the history.
    """
    return _as_task("promote", promotion.promote, open_store(), model, force, _listed(overrides), reason)


def rollback(name: str, reason: str = "a program") -> Decision:
    """Make the previous champion the champion again, as `rlcore rollback` does.

    Args:
        name: The registered model.
        reason: Why, for the history.
    """
    return _as_task("rollback", promotion.rollback, open_store(), registered_name(open_store(), name), reason)
