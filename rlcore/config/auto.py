"""Which agents `agent.type: auto` may choose, given the agent's other settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from rlcore.config.run import AGENTS

REPLAY_AGENTS = "xqc", "dqn"
PREFERRED = "ppo", *REPLAY_AGENTS
"""The agents that `auto` chooses among. It takes another only if none of these accepts the given settings."""
_OTHERS = "sac", "td3", "naf", "c51", "trpo", "constant"


def candidates(given: Mapping[str, Any]) -> list[str]:
    """The preferred agents that accept the `given` settings. Failing that, the one agent that comes nearest."""
    found: dict[str, list[str]] = {}
    for kinds in PREFERRED, _OTHERS:
        found |= {kind: errors(kind, given) for kind in kinds}
        if accepting := [kind for kind in kinds if not found[kind]]:
            return accepting if kinds is PREFERRED else accepting[:1]
    return [next((kind for kind, own in found.items() if "extra_forbidden" not in own), "ppo")]


def errors(kind: str, given: Mapping[str, Any]) -> list[str]:
    """The kinds of pydantic's errors for these settings of this agent."""
    try:
        AGENTS[kind].model_validate({**given, "type": kind})
    except ValidationError as error:
        return [each["type"] for each in error.errors()]
    return []
