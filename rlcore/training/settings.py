"""From the arguments of `Trainer` and `Agent`, or from a saved folder, to the settings that run."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlcore.config import AgentSettings, EnvironmentSettings, Settings, changed, resolve
from rlcore.envs import EnvFactory, Inspection, Source
from rlcore.envs.loading import source_name, untrusted_id
from rlcore.errors import CheckpointError, InputError
from rlcore.policy import Folder
from rlcore.policy.interface import Units
from rlcore.secrets.store import named_variables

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
    if settings.dataset:
        settings = changed(settings, agent={"learning_starts": 0} if settings.agent.warm_up else {})
    elif factory.is_instance:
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


def gating_note(settings: Settings) -> str | None:
    """A message if a limit does not steer learning."""
    limited = [name for name, metric in settings.metrics.items() if metric.has_limit and metric.steer]
    if not (gating := [name for name in limited if name not in settings.costs and hasattr(settings.agent, "discount")]):
        return None
    why = "this agent learns from whole episodes" if settings.agent.episodes_per_update else "it is no sum or total"
    why = "a dataset has no metrics" if settings.dataset else why
    return f"The limit on {gating[0]} only gates, and does not steer learning, as {why}."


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


def trusted_settings(folder: Folder, saved: Settings, trust: bool) -> Settings:
    """Without `trust`, a folder cannot import code, read environment variables or choose where files are written."""
    if trust:
        return saved
    if saved.agent.code:
        raise CheckpointError(
            f"{folder} names code to import, {saved.agent.code[0]}. Pass trust=True if it is your own."
        )
    if variables := list(named_variables([each.arguments for each in saved.environments.values()])):
        raise CheckpointError(
            f"{folder} names an environment variable to read, {variables[0]}. Pass trust=True if it is your own."
        )
    splits = {split: own for split in ("validation", "test") if (own := getattr(saved.evaluation, split))}
    for split, own in splits.items():
        if named := untrusted_id(own.over(EnvironmentSettings(id="-"))):
            raise CheckpointError(f"{folder} names code to import, {named}. Pass trust=True if it is your own.")
        splits[split] = own.model_copy(update={"path": None, "working_folder": None})
    saved = changed(saved, evaluation=splits)
    if saved.training.recorder:
        logger.warning(f"{folder} names a folder to record in. Nothing is recorded there unless you pass trust=True.")
    return changed(saved, environment={"path": None, "working_folder": None}, training={"recorder": None})


def with_training_changes(saved: Settings, **changes: Any) -> Settings:
    """Validates and applies new values for the `training` section. Those that are None are left out."""
    given = {key: value for key, value in changes.items() if value is not None}
    checked = resolve(Settings, {"environment": "-", "training": given}).training
    return changed(saved, training={key: getattr(checked, key) for key in given})


def resumed_settings(folder: Folder, saved: Settings, environment: Source | None, trust: bool) -> Settings:
    """A `Trainer`'s saved settings, with the caller's `environment`. Unlike an `Agent`, it has to build that."""
    section = saved.environment
    if environment is None and section.id.startswith("<") and saved.has_environment:
        raise CheckpointError(
            f"{folder} was trained on {section.id}. Pass it as Trainer.load(folder, environment=...)."
        )
    if not trust and (wrapper := untrusted_id(section.model_copy(update={"id": "-"}))):
        raise CheckpointError(f"{folder} names a wrapper to run, {wrapper}. Pass trust=True if it is your own.")
    saved = trusted_settings(folder, saved, trust)
    if not trust and environment is None and (named := untrusted_id(section)):
        raise CheckpointError(
            f"{folder} names code to import, {named}. Pass the environment yourself as environment=..., "
            "or trust=True if the checkpoint is your own."
        )
    return saved if environment is None else changed(saved, environment={"id": source_name(environment)})
