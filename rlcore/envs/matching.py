"""Decides whether an environment can run under the compiled driver. Twins need no TensorFlow for that."""

from dataclasses import dataclass

import gymnasium as gym
from gymnasium.envs import classic_control

from rlcore.envs.cartpole import CartPoleNoVelocity
from rlcore.envs.loading import EnvFactory
from rlcore.envs.tensor import TensorEnv
from rlcore.errors import InputError

TWINS: dict[type, str] = {
    classic_control.CartPoleEnv: "CartPole",
    CartPoleNoVelocity: "CartPolePositions",
    classic_control.PendulumEnv: "Pendulum",
    classic_control.AcrobotEnv: "Acrobot",
    classic_control.MountainCarEnv: "MountainCar",
    classic_control.Continuous_MountainCarEnv: "MountainCarContinuous",
}
"""The class in `rlcore.envs.twins` for each of Gymnasium's. A subclass may behave otherwise, and has none."""

_INERT = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker


@dataclass(frozen=True)
class Compilable:
    """An unwrapped environment that is tensor code or has a twin, with the time limit of its wrappers."""

    core: gym.Env
    limit: int | None

    def tensor_env(self) -> TensorEnv:
        from rlcore.envs.twins import twin_of

        return twin_of(self.core) if type(self.core) in TWINS else vars(self.core)["tensor_env"]


def compilable(env: gym.Env, factory: EnvFactory, driver: str) -> Compilable | None:
    """What the compiled driver would run for the built `env`, or None where the host driver is to run."""
    if driver == "host":
        return None
    limits = []
    while isinstance(env, gym.Wrapper) and type(env) in (*_INERT, gym.wrappers.TimeLimit):
        limits += [vars(env)["_max_episode_steps"]] if type(env) is gym.wrappers.TimeLimit else []
        env = env.env
    is_tensor_code = "tensor_env" in vars(env)
    if isinstance(env, gym.Wrapper):
        obstacle = f"has the wrapper {type(env).__name__}"
    elif not is_tensor_code and type(env) not in TWINS:
        obstacle = "is no tensor environment and has no twin"
    elif factory.settings.empty_mask != "error":
        obstacle = "has empty_mask set"
    elif driver == "auto" and not is_tensor_code and (factory.given is not None or factory.settings.workers):
        return None  # the caller's own objects, and workers that were asked for, are really used
    else:
        return Compilable(env, min(limits, default=None))
    if driver == "compiled":
        raise InputError(f"training.driver is compiled, but {factory.settings.id} {obstacle}. Use auto or host.")
    return None
