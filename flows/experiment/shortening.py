"""Writes an experiment as a person would: only what differs from its preset, with paths from the file's folder."""

import os
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from flows.experiment import PATH_KEYS, Experiment, from_sections
from flows.experiment.reading import write_text
from rlcore.errors import InputError
from rlcore.policy.interface import follow

_ALWAYS = "name", "agent", "agent.type", "environment", "environment.id"


def short_file(experiment: Experiment, folder: Path) -> str:
    """The text of a file in `folder` that resolves to `experiment`."""
    data = {"name": experiment.name} | experiment.model_dump(mode="json")
    paths = {}
    for key in PATH_KEYS:
        *sections, name = key.split(".")
        if (section := follow(data, tuple(sections))) and Path(section[name] or "").is_absolute():
            section[name] = paths[key] = os.path.relpath(section[name], folder)

    def resolved() -> Any:
        with suppress(InputError):
            return from_sections(deepcopy(data), file=folder / "experiment.yaml").model_dump(mode="json")

    def shorten(section: dict[str, Any], prefix: str) -> None:
        for name, value in list(section.items()):
            key, before = prefix + name, dict(section)
            del section[name]
            # Without its path, an environment may be found in the current folder, which will not always be this one.
            if is_needed := key in always or paths.get(key, ".") != "." or resolved() != wanted:
                section.clear()
                section.update(before)
            if is_needed and isinstance(value, dict) and name != "kwargs" and ("type" not in value or key == "agent"):
                shorten(value, f"{key}.")

    wanted, always = resolved(), _ALWAYS if experiment.has_environment else _ALWAYS[:3]
    if wanted:
        shorten(data, "")
    return write_text(data)
