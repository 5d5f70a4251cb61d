"""Environments: building them, mapping their spaces, stepping copies, and their twins in tensor code."""

import gymnasium as gym

from rlcore.config.run import EnvironmentSettings
from rlcore.envs.inspection import Inspection, inspect, inspect_with_driver
from rlcore.envs.loading import EnvFactory, Source, factory_for
from rlcore.envs.tensor import TensorEnv
from rlcore.envs.vector import SyncVectorEnv, VectorEnv
from rlcore.envs.workers import SubprocessVectorEnv
from rlcore.policy.interface import Interface

__all__ = [
    "EnvFactory",
    "Inspection",
    "Source",
    "TensorEnv",
    "inspect",
    "inspect_environment",
    "inspect_with_driver",
    "open_pool",
    "recipe_for",
]

gym.register("rlcore/CartPoleNoVelocity-v1", "rlcore.envs.cartpole:CartPoleNoVelocity", max_episode_steps=500)


def inspect_environment(environment: Source | EnvironmentSettings | EnvFactory) -> Interface:
    """Build one copy of an environment, and return its states, actions and masks. It takes no step."""
    return inspect_with_driver(factory_for(environment), "host")[0]


def make_vector_env(
    factory: EnvFactory, interface: Interface, count: int, seed: int = 0, *, alone: bool = False
) -> VectorEnv:
    """`count` copies, in this process or in workers as the recipe says. `seed` fixes what they draw when built.

    Copies that disturb each other get a process each, unless there is one, which is `alone` in this process.
    """
    workers = factory.settings.workers
    if factory.behavior.copies == "one per process" and not (alone and count == 1):
        workers = count
    if workers and not factory.is_instance:
        return SubprocessVectorEnv(factory, interface, count, seed, workers)
    return SyncVectorEnv(factory, interface, count, seed)
