"""Imports an algorithm that the user has written."""

import inspect
from typing import Any, TypeVar, cast

from pydantic import ValidationError, create_model

from rlcore.algorithms.base import Algorithm
from rlcore.config import AgentSettings, Settings
from rlcore.config.agents import CustomSettings
from rlcore.config.explain import explain
from rlcore.envs.importing import import_code
from rlcore.errors import InputError

S = TypeVar("S", bound=Settings)


def custom_class(settings: Settings) -> type[Algorithm]:
    source = settings.agent.type
    where, _, name = source.rpartition(":")
    try:
        found = getattr(import_code(where, settings.environment.path), name)
    except Exception as error:
        raise InputError(f"Cannot import agent.type, {source}: {type(error).__name__}: {error}") from error
    model = getattr(found, "Settings", None)
    if not all(isinstance(c, type) and issubclass(c, base) for c, base in ((found, Algorithm), (model, AgentSettings))):
        raise InputError(f"agent.type, {source}, must be a subclass of Algorithm with a settings model as `Settings`.")
    if inspect.isabstract(found):
        raise InputError(f"agent.type, {source}, must define {' and '.join(sorted(found.__abstractmethods__))}.")
    return found


def with_custom_settings(settings: S) -> S:
    """The settings, with those of a custom algorithm checked and completed by its own model."""
    if not isinstance(settings.agent, CustomSettings):
        return settings
    model = getattr(custom_class(settings), "Settings")  # noqa: B009 - built-in algorithms have none
    shared = AgentSettings.model_fields  # A stored experiment has null for those of them that the user did not set.
    given = {key: value for key, value in settings.agent if value is not None or key not in shared}
    if not model.model_fields["type"].is_required():  # it extends a built-in agent's settings
        del given["type"]
    file = cast(Any, create_model("File", agent=model))  # so that a message gives each key as the user wrote it
    try:
        agent = file.model_validate({"agent": given}).agent
    except ValidationError as error:
        raise InputError(explain(error, file, {"agent": given})) from None
    return settings.model_copy(update={"agent": agent.model_copy(update={"type": settings.agent.type})})
