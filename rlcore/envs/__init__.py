"""Environments: building and inspecting them, mapping their spaces, and stepping several copies together."""

import gymnasium as gym

from rlcore.envs.inspection import Inspection, inspect, inspect_environment
from rlcore.envs.loading import EnvFactory, Source, factory_for
from rlcore.envs.workers import make_vector_env

__all__ = ["EnvFactory", "Inspection", "Source", "factory_for", "inspect", "inspect_environment", "make_vector_env"]

gym.register("rlcore/CartPoleNoVelocity-v1", "rlcore.envs.cartpole:CartPoleNoVelocity", max_episode_steps=500)
