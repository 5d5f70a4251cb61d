"""From the arguments of `Trainer` and `Agent` to the settings that run, adapted to the inspected environment."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlcore.config import AgentSettings, Settings, changed
from rlcore.envs import EnvFactory, Inspection, Source, inspect
from rlcore.envs.loading import source_name
from rlcore.errors import InputError
from rlcore.policy.interface import Units

S = TypeVar("S", bound=Settings)
logger = logging.getLogger("rlcore")

ROUNDS = 10
"""Rounds of training and evaluation in a run, unless `evaluation.every` says otherwise."""


def argument_settings(
    environment: Source | Mapping[str, Any] | None,
    agent: str | Mapping[str, Any] | AgentSettings | None,
    **training: Any,
) -> dict[str, Any]:
    """Named arguments as the sections of an experiment file. Those that are None are left out."""
    sections: dict[str, Any] = {
        "agent": agent.model_dump() if isinstance(agent, AgentSettings) else agent or {},
        "training": {key: value for key, value in training.items() if value is not None},
    }
    if environment is not None:
        sections["environment"] = environment if isinstance(environment, Mapping) else source_name(environment)
    return sections


def environment_object(environment: Source | Mapping[str, Any] | None) -> Any:
    """The class, factory or instance, if the environment was given as one. Settings hold only its name."""
    return None if isinstance(environment, str | Mapping) else environment


def effective(settings: S, factory: EnvFactory) -> S:
    """The settings with the counts filled in, and the budget and the rounds rounded up to whole rollouts."""
    if factory.is_instance:
        if settings.environment.count not in (None, 1):
            raise InputError(
                f"An instance is one copy of an environment, but environment.count is {settings.count}. "
                "Pass a class or a factory instead."
            )
        settings = changed(settings, environment={"count": 1})
    size = settings.count * settings.rollout_steps
    rollouts = -(-settings.training.steps // size)
    every = settings.evaluation.every
    return changed(
        settings,
        environment={"count": settings.count},
        agent={"rollout_steps": settings.rollout_steps},
        training={"steps": rollouts * size},
        evaluation={"every": size * math.ceil(every / size if every else rollouts / ROUNDS)},
    )


def inspect_run(settings: Settings, given: Any = None, driver: str = "host") -> Inspection:
    """Inspect a run's environment. `given` is a class, a factory or an instance in place of its id."""
    asks_for_one_copy = settings.environment.count == settings.evaluation.count == 1
    return inspect(EnvFactory(settings.environment, given), driver, may_block=asks_for_one_copy)


def adapted(settings: S, inspection: Inspection, is_new: bool) -> S:
    """Runs one copy where several would give a wrong result. In a new run, takes over the environment's normalisers."""
    behavior, environment = inspection.behavior, settings.environment
    is_single = behavior.copies == "only one" and not inspection.factory.is_instance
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
    """A fixed shift and scale for badly scaled observations. It is rough, so it is used only before a normaliser."""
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
