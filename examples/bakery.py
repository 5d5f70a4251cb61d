"""A Gymnasium environment with a nested observation and an action mask. docs/tutorial.md trains and serves it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOST_TRAYS, DAYS = 8, 28
PRICE, COST = 3.0, 1.0
WEEK = (1.0, 1.0, 1.0, 1.0, 1.5, 2.0, 2.0)


class Bakery(gym.Env):
    """Each morning, choose how many trays to bake. A tray uses one sack of flour, and unsold trays are wasted."""

    observation_space = spaces.Dict(
        calendar=spaces.Dict(weekday=spaces.Discrete(7), days_left=spaces.Box(0, DAYS, ())),
        flour=spaces.Box(0, 20, ()),
        action_mask=spaces.MultiBinary(MOST_TRAYS + 1),
    )
    action_space = spaces.Discrete(MOST_TRAYS + 1)

    def __init__(self, demand: float = 1.0) -> None:
        self.demand = demand

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.day, self.flour = 0, 5
        return self.observe(), {}

    def step(self, trays: int) -> tuple[dict, float, bool, bool, dict]:
        sold = min(trays, self.np_random.poisson(self.demand * WEEK[self.day % 7]))
        self.day, self.flour = self.day + 1, min(self.flour - trays + self.np_random.integers(3, 8), 20)
        return self.observe(), PRICE * sold - COST * trays, self.day == DAYS, False, {}

    def observe(self) -> dict:
        return {
            "calendar": {"weekday": self.day % 7, "days_left": np.float32(DAYS - self.day)},
            "flour": np.float32(self.flour),
            "action_mask": np.arange(MOST_TRAYS + 1) <= self.flour,
        }
