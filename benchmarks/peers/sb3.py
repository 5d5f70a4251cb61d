"""Times one job in Stable-Baselines3, sb3-contrib or SBX, which share an interface.

It runs in that library's virtual environment. Its arguments are the library's name, the job as JSON, the seed, the
device and the number of threads.
"""

import json
import sys
import time
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

MODULES = {"sb3": "stable_baselines3", "sb3-contrib": "sb3_contrib", "sbx": "sbx"}


def without_velocities() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda state: state[::2], space)


def pong() -> gym.Env:
    return gym.wrappers.ReshapeObservation(
        gym.wrappers.ResizeObservation(gym.make("ale_py:ALE/Pong-v5", obs_type="grayscale"), (84, 84)), (84, 84, 1)
    )


def environments(name: str, count: int, seed: int) -> Any:
    own = {"rlcore/CartPoleNoVelocity-v1": without_velocities, "ALE/Pong-v5": pong}
    env = make_vec_env(own.get(name, name), count, seed=seed)
    return VecFrameStack(env, 4) if name.startswith("ALE/") else env


def argument(peer: str, name: str, value: Any) -> Any:
    if name == "policy_kwargs" and "activation_fn" in value:
        return value | {"activation_fn": getattr(torch.nn, value["activation_fn"])}
    if name == "action_noise":
        return NormalActionNoise(np.zeros(1), np.full(1, value))
    if isinstance(value, dict) and "linear" in value:
        if peer == "sbx" and name == "clip_range":  # SBX would recompile for every value.
            return value["linear"]
        return lambda remaining: remaining * value["linear"]
    return value


def main(peer: str, job: dict[str, Any], seed: int, device: str, threads: int) -> None:
    torch.set_num_threads(threads)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # keeps torch's lazy imports out of the timing
    recurrent, atari = peer == "sb3-contrib", job["environment"].startswith("ALE/")
    algorithm = getattr(import_module(MODULES[peer]), "Recurrent" * recurrent + job["agent"].upper())
    policy = "MlpLstmPolicy" if recurrent else "CnnPolicy" if atari else "MlpPolicy"
    arguments = {name: argument(peer, name, value) for name, value in job["sb3"].items()}
    if peer == "sbx" and job["agent"] == "td3":  # It moves its targets at every step, and the others at every second.
        arguments["tau"] = 1 - (1 - 0.005) ** 0.5

    started = time.perf_counter()
    env = environments(job["environment"], job["copies"], seed)
    env = VecNormalize(env, gamma=arguments.get("gamma", 0.99)) if job["normalize"] else env
    model = algorithm(policy, env, seed=seed, device="cuda" if device == "gpu" else device, **arguments)
    model.learn(job["steps"])
    seconds = time.perf_counter() - started

    steps = model._n_updates * (model.n_steps * job["copies"] // model.batch_size if job["agent"] == "ppo" else 1)
    test = environments(job["environment"], min(10, job["episodes"]), 10_000)
    if job["normalize"]:
        test = VecNormalize(test, training=False, norm_reward=False)
        test.obs_rms = env.obs_rms
    score, _ = evaluate_policy(model, test, n_eval_episodes=job["episodes"])
    print(json.dumps({"seconds": seconds, "gradient_steps": steps, "return": float(score)}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), sys.argv[4], int(sys.argv[5]))
