"""Tuned settings for known environments: one YAML file for each agent, keyed by environment id."""

from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML


def preset(agent: str, environment: str) -> dict[str, Any]:
    """The tuned settings for this agent and environment, or `{}`. An id in a preset file may contain `*`."""
    for file in files(__name__).iterdir():
        if file.name == f"{agent}.yaml":
            for pattern, sections in YAML(typ="safe").load(file.read_text("utf-8")).items():
                if fnmatchcase(environment.rpartition(":")[2], pattern):
                    return sections
    return {}
