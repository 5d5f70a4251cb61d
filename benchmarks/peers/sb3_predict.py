"""Prints the mean seconds per `predict` of Stable-Baselines3's PPO on CartPole, over a given number of calls."""

import sys
import time

import numpy as np
import torch
from stable_baselines3 import PPO

torch.set_num_threads(1)
model, observation, calls = (
    PPO("MlpPolicy", "CartPole-v1", device="cpu"),
    np.full(4, 0.01, np.float32),
    int(sys.argv[1]),
)
for _ in range(2):  # the first round warms up
    started = time.perf_counter()
    for _ in range(calls):
        model.predict(observation)
print((time.perf_counter() - started) / calls)
