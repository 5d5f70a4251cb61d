"""Environments: building them, mapping their spaces, stepping copies, and their twins in tensor code."""

import gymnasium as gym

from rlcore.config.run import EnvironmentSettings
from rlcore.envs.inspection import Inspection, inspect, inspect_with_driver
from rlcore.envs.loading import Recipe, Source, recipe_for
from rlcore.envs.pool import LocalPool, Pool
from rlcore.envs.tensor import TensorEnv
from rlcore.envs.workers import WorkerPool
from rlcore.policy.interface import Interface

__all__ = [
    "Inspection",
    "Recipe",
    "Source",
    "TensorEnv",
    "inspect",
    "inspect_environment",
    "inspect_with_driver",
    "open_pool",
    "recipe_for",
]

gym.register("rlcore/CartPoleNoVelocity-v1", "rlcore.envs.cartpole:CartPoleNoVelocity", max_episode_steps=500)


def inspect_environment(environment: Source | EnvironmentSettings | Recipe) -> Interface:
    """Build one copy of an environment, and return its states, actions and masks. It takes no step."""
    return inspect_with_driver(recipe_for(environment), "host")[0]


def open_pool(recipe: Recipe, interface: Interface, count: int, seed: int = 0, *, alone: bool = False) -> Pool:
    """`count` copies, in this process or in workers as the recipe says. `seed` fixes what they draw when built.

    Copies that disturb each other get a process each, unless there is one, which is `alone` in this process.
    """
    workers = recipe.settings.workers
    if recipe.behavior.copies == "one per process" and not (alone and count == 1):
        workers = count
    if workers and not recipe.is_instance:
        return WorkerPool(recipe, interface, count, seed, workers)
    return LocalPool(recipe, interface, count, seed)
