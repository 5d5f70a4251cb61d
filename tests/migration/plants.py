"""Environments as Tensorforce's users write them, habits included."""

import random

import numpy as np

from rlcore.tensorforce import Environment


class Thermostat(Environment):
    """Pays for heating when it is cold. It never ends by itself, and expects to be told its limit."""

    def __init__(self, gain=1):
        self.gain, self.shown, self.closed = gain, np.zeros(1), False

    def states(self):
        print("asked for the states")
        return {"type": "float", "shape": 1, "min_value": -1, "max_value": 1}

    def actions(self):
        return {"type": "int", "num_values": 2}

    def max_episode_timesteps(self):
        return super().max_episode_timesteps()

    def close(self):
        self.closed = True
        super().close()

    def reset(self, num_parallel=None):
        self.left = self.max_episode_timesteps()
        return self.draw()

    def draw(self):
        self.shown[:] = np.random.choice([-1, 1]) * random.uniform(0.5, 1)
        return self.shown[:]

    def execute(self, actions):
        assert type(actions) is int
        reward = self.gain * int([-1, 1][actions] * self.shown[0] < 0)
        self.left -= 1
        return self.draw(), np.False_, [reward, float(reward), np.float32(reward), np.array([reward])][self.left % 4]


class Depot:
    """Nested specs and a mask that is there only after the first step. It has no base class."""

    def states(self):
        return {
            "Stock": {"Level": {"type": "float", "shape": (1, 2)}, "open": {"type": "bool", "shape": 2}},
            "day": {"type": "int", "shape": (), "num_values": 5},
        }

    def actions(self):
        return {
            "arm": {"grip": {"type": int, "num_values": 3}},
            "price": {"type": np.float32, "min_value": 0, "max_value": 9},
        }

    def show(self):
        mask = {"arm": {"grip_mask": [0, 0, 1]}} if self.day else {}
        return {"Stock": {"Level": [1, 2], "open": [0, 1]}, "day": self.day} | mask

    def reset(self):
        self.day = 0
        return self.show()

    def execute(self, actions):
        assert type(actions["price"]) is float and (not self.day or actions["arm"]["grip"] == 2)
        self.day += 1
        return self.show(), self.day == 4, actions["price"]


class Ancient:
    states = property(lambda self: {"shape": (1,), "type": "float"})
    actions = property(lambda self: {"continuous": False, "num_actions": 2})

    def reset(self):
        return [0.0]

    def execute(self, action):
        return [0.0], 1, False
