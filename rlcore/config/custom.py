"""The settings of a user's own algorithm, as they are held until its code is imported."""

from pydantic import ConfigDict

from rlcore.config.agents import AgentSettings


class CustomSettings(AgentSettings):
    """An algorithm named as `module:Class` or `file.py:Class`. Its own `Settings` validates the other keys later."""

    model_config = ConfigDict(extra="allow")
