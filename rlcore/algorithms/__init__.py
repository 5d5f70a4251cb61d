"""The algorithms, one in each file."""

from rlcore.algorithms.base import Algorithm
from rlcore.algorithms.baselines import Constant, Random
from rlcore.algorithms.c51 import C51
from rlcore.algorithms.dqn import DQN
from rlcore.algorithms.ppo import PPO
from rlcore.algorithms.rainbow import Rainbow
from rlcore.config import AGENTS, AgentSettings
from rlcore.errors import InputError
from rlcore.policy.interface import Interface

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "dqn": DQN,
    "c51": C51,
    "rainbow": Rainbow,
    "random": Random,
    "constant": Constant,
}


def algorithm_for(settings: AgentSettings, interface: Interface) -> Algorithm:
    """The algorithm, or an error that names an action which it cannot take and the agents that fit."""
    needed = {spec.type for spec in interface.actions.values()}
    for name, spec in interface.actions.items():
        if spec.type not in settings.action_types:
            fitting = [kind for kind, model in AGENTS.items() if needed <= set(model.action_types)]
            raise InputError(
                f"{settings.type} takes {' and '.join(settings.action_types)} actions, but action {name!r} is "
                f"{spec.describe()}. The agents that fit are {', '.join(fitting)}."
            )
    return ALGORITHMS[settings.type](settings, interface)
