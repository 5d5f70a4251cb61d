"""The settings of a loaded run: what an untrusted folder may ask for, and the caller's changes."""

import logging
from typing import Any

from rlcore.config import Settings, changed, resolve
from rlcore.envs import Source
from rlcore.envs.loading import names_code, source_name
from rlcore.errors import CheckpointError
from rlcore.policy import Folder
from rlcore.secrets.store import named_variables

logger = logging.getLogger("rlcore")


def trusted_settings(folder: Folder, saved: Settings, trust: bool) -> Settings:
    """Without `trust`, a folder cannot import code, read environment variables or choose where files are written."""
    if trust:
        return saved
    if saved.agent.code:
        raise CheckpointError(
            f"{folder} names code to import, {saved.agent.code[0]}. Pass trust=True if it is your own."
        )
    if variables := list(named_variables(saved.environment.arguments)):
        raise CheckpointError(
            f"{folder} names an environment variable to read, {variables[0]}. Pass trust=True if it is your own."
        )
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
    if environment is None and section.id.startswith("<"):
        raise CheckpointError(
            f"{folder} was trained on {section.id}. Pass it as Trainer.load(folder, environment=...)."
        )
    if not trust and (wrapper := names_code(section.model_copy(update={"id": "-"}))):
        raise CheckpointError(f"{folder} names a wrapper to run, {wrapper}. Pass trust=True if it is your own.")
    saved = trusted_settings(folder, saved, trust)
    if not trust and environment is None and (named := names_code(section)):
        raise CheckpointError(
            f"{folder} names code to import, {named}. Pass the environment yourself as environment=..., "
            "or trust=True if the checkpoint is your own."
        )
    return saved if environment is None else changed(saved, environment={"id": source_name(environment)})
