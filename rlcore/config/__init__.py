"""Every setting, as frozen pydantic models. Nothing here imports TensorFlow."""

from rlcore.config.agents import AgentSettings
from rlcore.config.networks import NetworkSettings
from rlcore.config.on_policy import PPOSettings
from rlcore.config.resolve import changed, merge, resolve
from rlcore.config.run import AGENTS, EnvironmentSettings, EvaluationSettings, Settings, TrainingSettings

__all__ = [
    "AGENTS",
    "AgentSettings",
    "EnvironmentSettings",
    "EvaluationSettings",
    "NetworkSettings",
    "PPOSettings",
    "Settings",
    "TrainingSettings",
    "changed",
    "merge",
    "resolve",
]
