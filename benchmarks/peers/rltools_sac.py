"""Times the SAC job in RLtools, with the arguments of `sb3.py`. It needs a C++ compiler, and OpenBLAS to be fast.

The time leaves out compiling its C++.
"""

import json
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
from rltools import SAC

BATCH, WARM_UP = 256, 100


def main(job: dict[str, Any], seed: int) -> None:
    def make() -> gym.Env:
        env = gym.wrappers.RescaleAction(gym.make(job["environment"]), np.float32(-1), np.float32(1))
        env.reset(seed=seed)
        return env

    width, *rest = job["sb3"]["policy_kwargs"]["net_arch"]
    sizes = {"BATCH_SIZE": BATCH, "HIDDEN_DIM": width, "NUM_LAYERS": len(rest) + 2}
    steps = job["steps"] - WARM_UP
    sac = SAC(
        make,
        enable_evaluation=False,
        interface_name=f"steps_{steps}",
        **{f"{network}_{name}": size for network in ("ACTOR", "CRITIC") for name, size in sizes.items()},
        STEP_LIMIT=BATCH + steps,  # It cannot begin to learn before it has a whole batch.
        ALPHA=1.0,
        OPTIMIZER_ALPHA=job["sb3"]["learning_rate"],
    )
    started, state = time.perf_counter(), sac.State(seed)
    while not state.step():
        pass
    seconds, env, total = time.perf_counter() - started, make(), 0.0
    for episode in range(job["episodes"]):
        observation, is_over = env.reset(seed=10_000 + episode)[0], False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(np.array(state.action(observation), np.float32))
            total, is_over = total + float(reward), terminated or truncated
    print(json.dumps({"seconds": seconds, "gradient_steps": steps, "return": total / job["episodes"]}))


if __name__ == "__main__":
    main(json.loads(sys.argv[2]), int(sys.argv[3]))
