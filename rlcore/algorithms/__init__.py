"""The algorithms, one in each file. Agent types that share a class differ only in their default settings."""

from rlcore.algorithms.base import Algorithm
from rlcore.algorithms.baselines import Constant, Random
from rlcore.algorithms.bc import BC
from rlcore.algorithms.c51 import C51
from rlcore.algorithms.custom import custom_class
from rlcore.algorithms.ddpg import DDPG
from rlcore.algorithms.dqn import DQN
from rlcore.algorithms.iql import IQL
from rlcore.algorithms.keras_models import with_keras_model
from rlcore.algorithms.naf import NAF
from rlcore.algorithms.ppo import PPO
from rlcore.algorithms.sac import SAC
from rlcore.algorithms.td3 import TD3
from rlcore.algorithms.tensorforce_options import TensorforcePolicyGradient, tensorforce_options
from rlcore.algorithms.trpo import TRPO
from rlcore.algorithms.xqc import XQC
from rlcore.config import AGENTS, AgentSettings, Settings
from rlcore.config.on_policy import PolicyGradientSettings
from rlcore.config.sources import OFFLINE_AGENTS
from rlcore.errors import InputError
from rlcore.policy import Interface

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "vpg": PPO,
    "a2c": PPO,
    "trpo": TRPO,
    "dqn": DQN,
    "c51": C51,
    "rainbow": C51,
    "naf": NAF,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "xqc": XQC,
    "bc": BC,
    "iql": IQL,
    "random": Random,
    "constant": Constant,
}


def build_algorithm(settings: Settings, interface: Interface) -> Algorithm:
    agent = settings.agent
    if agent.type == "bc" and not settings.dataset:
        raise InputError(
            "bc learns from a dataset, and none is given. In an environment, iql can go on from its policy."
        )
    _require_supported_actions(agent, interface)
    kind = ALGORITHMS.get(agent.type) or custom_class(settings)
    if issubclass(kind, PPO) and isinstance(agent, PolicyGradientSettings) and (used := tensorforce_options(agent)):
        if kind is not PPO:
            raise InputError(f"{agent.type} extends PPO, which has no agent.{used[0]}.")
        kind = TensorforcePolicyGradient
    return kind(with_keras_model(settings, interface.states), interface)


def _require_supported_actions(agent: AgentSettings, interface: Interface) -> None:
    """The error names the action that the agent cannot take, and the agents that can."""
    needed = {spec.type for spec in interface.actions.values()}
    for name, spec in interface.actions.items():
        if spec.type not in agent.action_types:
            fitting = [kind for kind, model in AGENTS.items() if needed <= set(model.action_types)]
            fitting = [kind for kind in fitting if kind not in OFFLINE_AGENTS]
            raise InputError(
                f"{agent.type} takes {' and '.join(agent.action_types)} actions, but action {name!r} is "
                f"{spec.describe()}. The agents that fit are {', '.join(fitting)}."
            )
        if spec.type == "float" and agent.needs_bounds and not spec.is_bounded:
            raise InputError(
                f"{agent.type} needs finite bounds here, but action {name!r} is {spec.describe()}. "
                "Set environment.action_range, or use an on-policy agent with the gaussian distribution."
            )
