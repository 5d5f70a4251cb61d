"""The agent types."""

from rlcore.config.agents import AgentSettings, ConstantSettings, PPOSettings, RandomSettings
from rlcore.config.off_policy import C51Settings, DQNSettings, RainbowSettings

AGENTS: dict[str, type[AgentSettings]] = {
    "ppo": PPOSettings,
    "dqn": DQNSettings,
    "c51": C51Settings,
    "rainbow": RainbowSettings,
    "random": RandomSettings,
    "constant": ConstantSettings,
}
