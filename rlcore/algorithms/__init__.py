"""The algorithms."""

from rlcore.algorithms.a2c import A2C
from rlcore.algorithms.base import Algorithm
from rlcore.algorithms.baselines import Constant, Random
from rlcore.algorithms.c51 import C51
from rlcore.algorithms.custom import custom_class
from rlcore.algorithms.ddpg import DDPG
from rlcore.algorithms.dqn import DQN
from rlcore.algorithms.naf import NAF
from rlcore.algorithms.ppo import PPO
from rlcore.algorithms.rainbow import Rainbow
from rlcore.algorithms.sac import SAC
from rlcore.algorithms.td3 import TD3
from rlcore.algorithms.trpo import TRPO
from rlcore.algorithms.vpg import VPG
from rlcore.config import AGENTS, AgentSettings, Settings
from rlcore.errors import InputError
from rlcore.policy.interface import Interface

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "vpg": VPG,
    "a2c": A2C,
    "trpo": TRPO,
    "dqn": DQN,
    "c51": C51,
    "rainbow": Rainbow,
    "naf": NAF,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "random": Random,
    "constant": Constant,
}


def algorithm_class(settings: Settings) -> type[Algorithm]:
    return ALGORITHMS.get(settings.agent.type) or custom_class(settings)


def require_fit(agent: AgentSettings, interface: Interface) -> None:
    """Raise an error that names an action which the agent cannot take, and what would fit."""
    needed = {spec.type for spec in interface.actions.values()}
    for name, spec in interface.actions.items():
        if spec.type not in agent.action_types:
            fitting = [kind for kind, model in AGENTS.items() if needed <= set(model.action_types)]
            raise InputError(
                f"{agent.type} takes {' and '.join(agent.action_types)} actions, but action {name!r} is "
                f"{spec.describe()}. The agents that fit are {', '.join(fitting)}."
            )
        if spec.type == "float" and agent.needs_bounds and not spec.is_bounded:
            raise InputError(
                f"{agent.type} needs finite bounds here, but action {name!r} is {spec.describe()}. "
                "Set environment.action_range, or use an on-policy agent with the gaussian distribution."
            )
