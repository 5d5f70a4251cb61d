"""Decides, without importing TensorFlow, whether an environment can run under the compiled driver."""

from dataclasses import dataclass

import gymnasium as gym
from gymnasium.envs import classic_control

from rlcore.envs.cartpole import CartPoleNoVelocity
from rlcore.envs.loading import EnvFactory
from rlcore.envs.tensor import TensorEnv
from rlcore.envs.wrappers import wrapper_chain
from rlcore.errors import InputError

TENSOR_VERSIONS: dict[type, str] = {
    classic_control.CartPoleEnv: "CartPole",
    CartPoleNoVelocity: "CartPoleNoVelocity",
    classic_control.PendulumEnv: "Pendulum",
    classic_control.AcrobotEnv: "Acrobot",
    classic_control.MountainCarEnv: "MountainCar",
    classic_control.Continuous_MountainCarEnv: "MountainCarContinuous",
}
"""Maps an environment's exact class to its class in `rlcore.envs.tensor_versions`. Subclasses may differ from it."""

_COMPILABLE_WRAPPERS = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.TimeLimit


@dataclass(frozen=True)
class Compilable:
    """An unwrapped environment that is a tensor environment or has a tensor version, and its time limit."""

    core: gym.Env
    limit: int | None

    def tensor_env(self) -> TensorEnv:
        from rlcore.envs.tensor_versions import from_gymnasium

        name = TENSOR_VERSIONS.get(type(self.core))
        return from_gymnasium(name, self.core) if name else vars(self.core)["tensor_env"]


def compilable(env: gym.Env, factory: EnvFactory, driver: str) -> Compilable | None:
    """What the compiled driver would run for `env`, or None if the host driver should be used."""
    if driver == "host":
        return None
    limits = [layer._max_episode_steps for layer in wrapper_chain(env) if type(layer) is gym.wrappers.TimeLimit]
    env = next(layer for layer in wrapper_chain(env) if type(layer) not in _COMPILABLE_WRAPPERS)
    is_tensor_env = "tensor_env" in vars(env)
    if isinstance(env, gym.Wrapper):
        obstacle = f"has the wrapper {type(env).__name__}"
    elif not is_tensor_env and type(env) not in TENSOR_VERSIONS:
        obstacle = "is not a tensor environment and has no tensor version"
    elif factory.settings.empty_mask != "error":
        obstacle = "has empty_mask set"
    elif driver == "auto" and not is_tensor_env and (factory.given is not None or factory.settings.workers):
        return None  # The user passed an object or asked for workers, and expects them to be used.
    else:
        return Compilable(env, min(limits, default=None))
    if driver == "compiled":
        raise InputError(f"training.driver is compiled, but {factory.settings.id} {obstacle}. Use auto or host.")
    return None
