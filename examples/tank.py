"""A made-up plant, which stands in for yours in docs/logs.md. Run as a script, it writes its operator's log.csv."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd


class Tank(gym.Env):
    """Keep a leaking tank near the level 5 with a pump whose power has a changing price."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (3,)), gym.spaces.Box(0, 2, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform([3, 0.5, 0], [7, 1.5, 2]), 0
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        (level, demand, price), pump, noise = self.state, float(action[0]), self.np_random.normal(0, [0.15, 0.4])
        level += pump - demand * level / 5
        self.state = np.array([level, 1 + 0.8 * (demand - 1) + noise[0], abs(1 + 0.5 * (price - 1) + noise[1])])
        self.time += 1
        return self.state.astype(np.float32), -price * pump - 0.3 * (level - 5) ** 2, False, self.time == 50, {}


def operator(state: np.ndarray) -> np.ndarray:
    """Pumps a little more when the level is low, whatever the price."""
    return np.clip([1 + 0.1 * (6 - state[0])], 0, 2)


def log(batches: int = 400) -> pd.DataFrame:
    """A row for each hour. The operator's hand is not steady, so the log also shows what other actions do."""
    env, rng, rows = Tank(), np.random.default_rng(0), []
    for batch in range(batches):
        state, is_over = env.reset(seed=batch)[0], False
        while not is_over:
            pump = np.clip(rng.normal(operator(state), 0.3), 0, 2).round(3)
            after, profit, _, is_over, _ = env.step(pump)
            rows.append((batch, *state, *pump, profit))
            state = after
    table = pd.DataFrame(rows, columns=["batch_id", "level", "demand", "price", "pump", "profit"]).round(3)
    return table.assign(timestamp=pd.date_range("2024-01-01", periods=len(table), freq="h"))


if __name__ == "__main__":
    log().to_csv("log.csv", index=False)
