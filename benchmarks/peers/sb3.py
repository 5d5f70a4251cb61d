"""Times one job in Stable-Baselines3. It runs in the peer's own environment, with the job as JSON."""

import json
import sys
import time
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def argument(value: Any) -> Any:
    if isinstance(value, dict) and "linear" in value:
        return lambda remaining: remaining * value["linear"]
    return value


def main(job: dict[str, Any], seed: int) -> None:
    torch.set_num_threads(1)  # the fastest setting for networks this small
    steps = 0
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # torch imports much on first use; leave that untimed

    def count(*_: Any) -> None:
        nonlocal steps
        steps += 1

    started = time.perf_counter()
    env = make_vec_env(job["environment"], job["copies"], seed=seed)
    arguments = {name: argument(value) for name, value in job["sb3"].items()}
    model = getattr(stable_baselines3, job["agent"].upper())("MlpPolicy", env, seed=seed, device="cpu", **arguments)
    getattr(model, "critic", model.policy).optimizer.register_step_post_hook(count)
    model.learn(job["steps"])
    seconds = time.perf_counter() - started
    score, _ = evaluate_policy(model, make_vec_env(job["environment"], 10, seed=10_000), n_eval_episodes=20)
    print(json.dumps({"seconds": seconds, "gradient_steps": steps, "return": float(score)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]))
