"""Decides what a checkpoint's settings may do, and applies the caller's changes to them."""

import logging
from typing import Any

from rlcore.config import Settings, changed, resolve
from rlcore.envs import Source
from rlcore.envs.loading import names_code, source_name
from rlcore.errors import CheckpointError
from rlcore.policy.storage import Folder
from rlcore.secrets.store import named_variables

logger = logging.getLogger("rlcore")


def trusted_settings(folder: Folder, saved: Settings, trust: bool) -> Settings:
    """Without `trust`, a folder has no say in what is imported or read, and in where files are written."""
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


def resumed_settings(
    folder: Folder,
    saved: Settings,
    environment: Source | None,
    steps: int | None,
    device: str | None,
    trust: bool,
) -> tuple[Settings, Any]:
    """The saved settings with the caller's changes, and the object that the caller gave as the environment."""
    section, given = saved.environment, None if isinstance(environment, str) else environment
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
    changes: dict[str, Any] = {}
    training = {key: value for key, value in (("steps", steps), ("device", device)) if value is not None}
    if environment is not None:
        changes["id"] = source_name(environment)
    checked = resolve(Settings, {"environment": "-", "training": training}).training
    return changed(saved, environment=changes, training={key: getattr(checked, key) for key in training}), given
