"""A simulator that is fed by a data file, and the rule that controls it today. docs/tutorial.md trains on it."""

import csv
import math
from typing import Any

import gymnasium as gym
import numpy as np

HOURS, COMFORT = 48, 19.0
KILOWATTS = (0.0, 1.5, 3.0)


class Heating(gym.Env):
    """Two days of a house with a heat pump. Electricity costs three times as much for five hours from `peak`.

    The reward is minus the bill, and minus `penalty` for each hour in which the house is cold.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))
    action_space = gym.spaces.Discrete(len(KILOWATTS))

    def __init__(self, file: str = "weather.csv", year: int = 2023, penalty: float = 0.0, peak: int = 16) -> None:
        with open(file, newline="") as stream:  # noqa: PTH123
            rows = [{key: float(value) for key, value in row.items()} for row in csv.DictReader(stream)]
        self.days = [row for row in rows if row["year"] == year]
        self.penalty, self.peak_hours = penalty, range(peak, peak + 5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.start, self.hour, self.indoor = self.np_random.integers(len(self.days) - 2), 0, 20.5
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        power = KILOWATTS[action]
        bill = self.price * power
        self.indoor += 0.025 * (self.outdoor - self.indoor) + 0.45 * power
        self.hour += 1
        is_cold = self.indoor < COMFORT
        info = {"energy_kwh": power, "cold_hours": is_cold}
        return self.observe(), -bill - self.penalty * is_cold, False, self.hour == HOURS, info

    def observe(self) -> np.ndarray:
        day, angle = self.days[self.start + self.hour // 24], 2 * math.pi * self.hour / 24
        self.outdoor = day["temperature"] - day["swing"] * math.cos(angle)
        self.price = day["price"] * (3 if self.hour % 24 in self.peak_hours else 1)
        return np.array([self.indoor, self.outdoor, self.price, math.sin(angle), math.cos(angle)], np.float32)


def thermostat(observation: np.ndarray) -> int:
    """Heats when the house is below 20 degrees, whatever the price."""
    indoor = observation[0]
    return 2 if indoor < 19.5 else 1 if indoor < 20 else 0
