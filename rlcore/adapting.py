"""Fits a run's settings and interface to what the inspection of its environment has found."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from rlcore.config import Settings
from rlcore.envs import Inspection, Recipe, inspect
from rlcore.errors import InputError
from rlcore.plan import changed
from rlcore.policy.interface import Units

S = TypeVar("S", bound=Settings)
logger = logging.getLogger("rlcore")


def inspect_run(settings: Settings, given: Any = None, driver: str = "host") -> Inspection:
    """Inspect a run's environment. `given` is a class, a factory or an instance in place of its id."""
    asks_for_one_copy = settings.environment.count == settings.evaluation.count == 1
    return inspect(Recipe(settings.environment, given), driver, may_block=asks_for_one_copy)


def adapted(settings: S, inspection: Inspection, is_new: bool) -> S:
    """The settings under which the environment gives a right result. Only a new run's agent can change."""
    behavior, environment = inspection.behavior, settings.environment
    is_single = behavior.copies == "only one" and not inspection.recipe.is_instance
    if is_single and (environment.count or 1) > 1:
        raise InputError(
            f"Only one copy of {environment.id} works at a time, but environment.count is {environment.count}. "
            "Set environment.count and evaluation.count to 1."
        )
    if is_single or (
        behavior.episodes == "by step" and not (environment.count or settings.agent.parallel_interactions)
    ):
        settings = changed(settings, environment={"count": 1})
    switches = [f"normalize_{values}" for values in inspection.normalizers]
    switches = [name for name in switches if is_new and hasattr(settings.agent, name)]
    return changed(settings, agent=dict.fromkeys(switches, True))


def units_to_learn_in(settings: Settings, find: Callable[[], Units]) -> Units:
    """A running normalisation has to follow, since the few steps of the probe give only a rough scale."""
    given = getattr(settings.agent, "preprocessing", ())
    steps = [step for listed in (given.values() if isinstance(given, dict) else [given]) for step in listed]
    is_in_own_units = any(step.type == "clip" or getattr(step, "bounds", None) for step in steps)
    if is_in_own_units or not getattr(settings.agent, "normalize_observations", False) or not (units := find()):
        return {}
    logger.warning(units_note(units))
    return units


def units_note(units: Units) -> str:
    return (
        f"The observation {', '.join(map(repr, units))} has values that vary very little for their size, so the policy "
        "shifts and scales them before anything else. It still takes them as the environment gives them."
    )
