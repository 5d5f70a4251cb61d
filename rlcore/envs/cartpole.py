"""CartPole with both velocities hidden, the usual test of an agent's memory."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class CartPoleNoVelocity(CartPoleEnv):
    """Shows only the cart's position and the pole's angle."""

    def __init__(self, sutton_barto_reward: bool = False, render_mode: str | None = None) -> None:
        super().__init__(sutton_barto_reward, render_mode)
        full: Any = self.observation_space
        self.observation_space = gym.spaces.Box(full.low[::2], full.high[::2])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        observation, info = super().reset(seed=seed, options=options)
        return observation[::2], info

    def step(self, action: Any) -> Any:
        observation, *rest = super().step(action)
        return observation[::2], *rest
