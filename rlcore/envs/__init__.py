"""Environments: building them, mapping their spaces, stepping copies, and their twins in tensor code."""

import gymnasium as gym

from rlcore.config.run import EnvironmentSettings
from rlcore.envs.loading import Recipe, Source, recipe_for
from rlcore.envs.matching import Compilable, compilable
from rlcore.envs.pool import LocalPool, Pool, inspect_copy
from rlcore.envs.tensor import TensorEnv
from rlcore.envs.workers import WorkerPool
from rlcore.policy.interface import Interface

__all__ = [
    "Recipe",
    "Source",
    "TensorEnv",
    "inspect_environment",
    "inspect_with_driver",
    "open_pool",
    "recipe_for",
]

gym.register("rlcore/CartPoleNoVelocity-v1", "rlcore.envs.cartpole:CartPoleNoVelocity", max_episode_steps=500)


def inspect_environment(environment: Source | EnvironmentSettings | Recipe) -> Interface:
    """Build one copy of an environment, and return its states, actions and masks."""
    return inspect_with_driver(recipe_for(environment), "host")[0]


def inspect_with_driver(recipe: Recipe, driver: str) -> tuple[Interface, Compilable | None]:
    """The interface, and what the compiled driver would run, or None where the host driver is to run."""
    env = recipe.build()
    try:
        if "tensor_env" in vars(env.unwrapped):
            from rlcore.envs.tensor_check import check_tensor_env

            check_tensor_env(vars(env.unwrapped)["tensor_env"], recipe.settings.id)
        return inspect_copy(env, recipe), compilable(env, recipe, driver)
    finally:
        if not recipe.is_instance:
            env.close()


def open_pool(recipe: Recipe, interface: Interface, count: int) -> Pool:
    """`count` copies, in this process or in workers as the recipe says."""
    if recipe.settings.workers and not recipe.is_instance:
        return WorkerPool(recipe, interface, count)
    return LocalPool(recipe, interface, count)
