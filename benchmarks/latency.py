"""Times one `act` plus one `observe` without an update, and one `predict` of Stable-Baselines3.

    python -m benchmarks.latency [--repeats 5]

Both sample an action from PPO's network of two tanh layers of 64 units, on CartPole's spaces. rlcore also normalises
the observation and stores the step. The two take turns. Use an idle machine. The exit code is 1 if rlcore takes more
than half as long as Stable-Baselines3.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import FOLDER, PEERS, peer_python
from rlcore import Agent

CALLS, TARGET = 10_000, 0.5


def pair_seconds() -> float:
    agent = Agent.create("ppo", environment="CartPole-v1", rollout_steps=10 * CALLS, normalize_observations=True)
    observation = np.full(4, 0.01, np.float32)
    for _ in range(2):  # the first round warms up
        started = time.perf_counter()
        for step in range(1, CALLS + 1):
            agent.act(observation)
            agent.observe(reward=1.0, terminal=step % 500 == 0)
    assert agent.updates == 0
    return (time.perf_counter() - started) / CALLS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peers", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    command = [peer_python("sb3", arguments.peers), PEERS / "sb3_predict.py", str(CALLS)]
    rounds = [(float(subprocess.check_output(command)), pair_seconds()) for _ in range(arguments.repeats)]
    medians = []
    for name, times in zip(
        ("Stable-Baselines3, predict", "rlcore, act and observe"), zip(*rounds, strict=True), strict=True
    ):
        medians.append(statistics.median(times))
        print(f"{name}: {medians[-1] * 1e6:.0f} µs ({min(times) * 1e6:.0f} to {max(times) * 1e6:.0f})")
    print(f"Ratio {medians[1] / medians[0]:.2f}, limit {TARGET}")
    return int(medians[1] > TARGET * medians[0])


if __name__ == "__main__":
    sys.exit(main())
