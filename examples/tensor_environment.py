"""A tensor environment, written in TensorFlow: steer a boat to a buoy against gusts of wind.

rlcore check examples/tensor_environment.py:Boat
rlcore train examples/tensor_environment.py:Boat --steps 30k
"""

import gymnasium as gym
import tensorflow as tf


class Boat:
    """The first axis of every tensor runs over the environment copies. The methods must not change `self`."""

    observation_space = gym.spaces.Box(-2.0, 2.0, (2,))  # the vector from the boat to the buoy
    action_space = gym.spaces.Box(-1.0, 1.0, (2,))  # the thrust
    max_episode_steps = 50

    def __init__(self, wind=0.02):
        self.wind = wind

    def reset(self, count, random):
        return {"boat": 2 * random.uniform((count, 2)) - 1, "buoy": 2 * random.uniform((count, 2)) - 1}

    def step(self, state, action, random):
        gust = self.wind * random.normal(tuple(action.shape))
        boat = tf.clip_by_value(state["boat"] + 0.1 * action + gust, -1.0, 1.0)
        distance = tf.norm(state["buoy"] - boat, axis=1)
        return {"boat": boat, "buoy": state["buoy"]}, -distance, distance < 0.1

    def observe(self, state):
        return state["buoy"] - state["boat"]
