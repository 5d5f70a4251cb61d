"""Small environments and untrained policies, which need no TensorFlow."""

import gymnasium as gym
import numpy as np

from rlcore.config import Settings, resolve
from rlcore.envs import inspect_environment
from rlcore.policy import Policy
from rlcore.policy.actor import Actor

HEADS = {"bool": "bernoulli", "int": "categorical", "float": "gaussian"}


class Spaces(gym.Env):
    """Shows samples of any space, and refuses an action that is not in its own."""

    def __init__(self, observation_space=None, action_space=None, info=None):
        self.observation_space = gym.spaces.Box(-1, 1, (3,)) if observation_space is None else observation_space
        self.action_space = gym.spaces.Discrete(3) if action_space is None else action_space
        self.info = info or {}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1.0, True, False, self.info


def policy_for(environment, recurrent=None, activation="tanh"):
    """A policy whose weights and statistics are all random."""
    interface = inspect_environment(environment)
    layers = [{"type": recurrent, "size": 5}] if recurrent else []
    definition = {
        "preprocessing": {
            name: [{"type": "running_normalization"}]
            for name, spec in interface.states.items()
            if spec.dtype == "float32"
        },
        "network": {"branches": {}, "layers": [*layers, {"type": "dense", "size": 8, "activation": activation}]},
        "heads": {name: {"type": HEADS[spec.type]} for name, spec in interface.actions.items()},
    }
    actor = Actor(interface.states, interface.actions, definition)
    return Policy(interface, actor, random_params(actor.shapes))


def algorithm_on(environment, **agent):
    """The algorithm that these agent settings give. It imports TensorFlow."""
    from rlcore.algorithms import build_algorithm

    settings = resolve(Settings, {"environment": "-", "agent": {"type": "ppo"} | agent})
    return build_algorithm(settings, inspect_environment(environment))


def random_params(shapes):
    rng = np.random.default_rng(0)
    params = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return {name: np.abs(value) + 0.5 if name.endswith("variance") else value for name, value in params.items()}
