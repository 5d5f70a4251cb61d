"""The settings of an algorithm that the user has written, before its code is imported."""

from pydantic import ConfigDict

from rlcore.config.agents import AgentSettings


class CustomSettings(AgentSettings):
    """An algorithm named as `module:Class` or `file.py:Class`. The class's `Settings` checks the other keys."""

    model_config = ConfigDict(extra="allow")
