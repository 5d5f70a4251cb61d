"""The settings model of each built-in `agent.type`."""

from rlcore.config.agents import AgentSettings, ConstantSettings, RandomSettings
from rlcore.config.continuous import DDPGSettings, NAFSettings, SACSettings, TD3Settings
from rlcore.config.off_policy import C51Settings, DQNSettings, RainbowSettings
from rlcore.config.on_policy import A2CSettings, PPOSettings, TRPOSettings, VPGSettings

AGENTS: dict[str, type[AgentSettings]] = {
    "ppo": PPOSettings,
    "vpg": VPGSettings,
    "a2c": A2CSettings,
    "trpo": TRPOSettings,
    "dqn": DQNSettings,
    "c51": C51Settings,
    "rainbow": RainbowSettings,
    "naf": NAFSettings,
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
    "random": RandomSettings,
    "constant": ConstantSettings,
}
