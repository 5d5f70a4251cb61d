"""Shows how time and memory grow with ten times the steps, the environment copies or the replay buffer.

    python -m benchmarks.growth [--repeats 3] [--device cpu]

Each run trains on CartPole in a new process, without a compile cache. Peak memory is that of the whole process,
including TensorFlow itself. It needs Unix.
"""

import argparse
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.peak import peak_bytes

_PPO: dict[str, Any] = {"agent": "ppo", "steps": 100_000, "count": 8}
_DQN: dict[str, Any] = {"agent": "dqn", "steps": 50_000, "count": 1, "memory": {"capacity": 1_000_000}}
CASES = {
    "PPO, 100k steps, 8 environments": _PPO,
    "PPO, 1M steps, 8 environments": _PPO | {"steps": 1_000_000},
    "PPO, 100k steps, 80 environments": _PPO | {"count": 80},
    "PPO, host driver, 100k steps, 8 environments": _PPO | {"driver": "host"},
    "PPO, host driver, 1M steps, 8 environments": _PPO | {"driver": "host", "steps": 1_000_000},
    "PPO, host driver, 100k steps, 80 environments": _PPO | {"driver": "host", "count": 80},
    "DQN, 50k steps, replay buffer of 1M": _DQN,
    "DQN, 50k steps, replay buffer of 10M": _DQN | {"memory": {"capacity": 10_000_000}},
}


def trained(arguments: dict[str, Any], seed: int, device: str) -> tuple[float, float, int]:
    """Trains one case. Returns its seconds, its peak memory in GB and its number of gradient steps."""
    from rlcore import Trainer

    environment = {"id": "CartPole-v1", "count": arguments.pop("count")}
    with Trainer(environment, seed=seed, device=device, **arguments) as trainer:
        trainer.run()
    peak = peak_bytes()
    return trainer.train_seconds, peak / 1e9, trainer.gradient_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    options = parser.parse_args()
    os.environ["RLCORE_COMPILE_CACHE"] = "off"
    runs: dict[str, list[tuple[float, float, int]]] = {name: [] for name in CASES}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new_processes:
        for seed in range(options.repeats):
            for name, arguments in CASES.items():
                runs[name].append(new_processes.submit(trained, arguments, seed, options.device).result())
    print("| Case | Seconds | Peak GB | Gradient steps |\n|---|---|---|---|")
    for name, own in runs.items():
        seconds, gigabytes, steps = map(statistics.median, zip(*own, strict=True))
        print(f"| {name} | {seconds:.1f} | {gigabytes:.2f} | {steps:,.0f} |")


if __name__ == "__main__":
    main()
