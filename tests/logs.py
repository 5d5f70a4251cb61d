"""A plant whose true values are known, and its logs."""

import gymnasium as gym
import numpy as np
import pandas as pd

DAYS = 5
SECTION = {"observations": ["stock", "price"], "actions": ["order"], "reward": "profit", "episode": "week"}


class Store(gym.Env):
    """A unit costs the day's price, from 0 to 1, and sells for 0.6 on the next day. Action 2 may be masked."""

    observation_space, action_space = gym.spaces.Box(0, 2, (2,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(0)

    def observe(self, stock):
        self.seen, self.allowed = np.array([stock, self.np_random.random()], np.float32), np.array([1, 1, stock < 2])
        return self.seen, {"action_mask": self.allowed}

    def step(self, action):
        assert self.allowed[action]
        reward, self.day = 0.6 * self.seen[0] - action * self.seen[1], self.day + 1
        observation, info = self.observe(action)
        return observation, float(reward), False, self.day == DAYS, info


def store_log(weeks=1500, noise=0.6, seed=0):
    """The logger orders one unit, or with the chance `noise` any allowed number."""
    rng, stock, days = np.random.default_rng(seed), np.zeros(weeks, int), []
    for _ in range(DAYS):
        price, choices = rng.random(weeks), 2 + (stock < 2)
        order = np.where(rng.random(weeks) < noise, rng.integers(choices), 1)
        row = {"week": np.arange(weeks), "stock": stock, "price": price, "order": order}
        row |= {"profit": 0.6 * stock - order * price, "p": noise / choices + (1 - noise) * (order == 1)}
        days.append(pd.DataFrame(row | {"can_0": 1, "can_1": 1, "can_2": choices - 2}))
        stock = order
    return pd.concat(days).sort_values("week", kind="stable")


def store_section(folder, log=None, **settings):
    (store_log() if log is None else log).to_parquet(path := folder / "log.parquet")
    return SECTION | {"path": str(path), "mask": ["can_0", "can_1", "can_2"], **settings}
