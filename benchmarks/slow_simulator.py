"""Trains with default settings on 8 copies of a simulator whose steps are slow and uneven.

    python -m benchmarks.slow_simulator [ppo dqn xqc] [--steps 16384] [--ray HOST:PORT]

A step sleeps 20 ms on average: one step in twenty, at random, sleeps ten times as long as the others. At the ideal
rate, no copy ever waits for another or for the learner. The rate is measured after the first tenth of the steps, which
compiles. `dqn` and `xqc` are what `auto` chooses for int and for float actions. Each run is repeated without sleeping,
in one process. The exit code is 1 if a rate is below 70% of the ideal, or if the two runs' weights differ.

With `--ray`, PPO trains on one node with half of the copies, and then on two nodes of that running cluster, each with
half of them. The exit code is 1 if the second rate is less than 1.7 times the first.
"""

import argparse
import random
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np

from flows.experiment.sections import ResourceSettings

COPIES, MEAN_SECONDS, MARK, MARK_OF_TWO_NODES = 8, 0.02, 0.7, 1.7
_SLOW_SHARE, _SLOW_FACTOR = 0.05, 10


class Uneven(gym.Wrapper):
    def __init__(self, name: str, seconds: float) -> None:
        super().__init__(gym.make(name))
        self._usual = seconds / (1 + _SLOW_SHARE * (_SLOW_FACTOR - 1))

    def step(self, action: Any) -> Any:
        if self._usual:
            time.sleep(self._usual * (_SLOW_FACTOR if random.SystemRandom().random() < _SLOW_SHARE else 1))
        return super().step(action)


def train(
    agent: str, steps: int, seconds: float, rollout_steps: int = 0, **environment: int
) -> tuple[float, dict[str, np.ndarray]]:
    """The steps per second, and the weights."""
    from rlcore import Trainer

    kwargs = {"name": "Pendulum-v1" if agent == "xqc" else "CartPole-v1", "seconds": seconds}
    settings = {"environment": {"count": COPIES, "kwargs": kwargs} | environment}
    settings["agent"] = {"rollout_steps": rollout_steps} if rollout_steps else {}
    with Trainer(Uneven, "ppo" if agent == "ppo" else None, steps, settings=settings) as trainer:
        assert trainer.settings.agent.type == agent
        trainer.run(steps // 10)
        # The steps that were collected ahead of learning before the clock starts do not count.
        ahead = getattr(trainer.settings.agent, "policy_lag", 0) * trainer.settings.rollout_steps * COPIES
        before, started = trainer.steps + ahead, time.perf_counter()
        trainer.run()
        return (trainer.steps - before) / (time.perf_counter() - started), trainer._core.learned()


def compare_nodes(address: str, steps: int) -> bool:
    from flows.executors.cluster import ray  # That module turns off Ray's usage statistics.
    from flows.executors.remote_workers import reserving, spreading

    def rate(nodes: int) -> float:
        copies = COPIES * nodes // 2
        with spreading({}):
            return train("ppo", steps * nodes // 2, MEAN_SECONDS, count=copies, workers=copies, rollout_steps=256)[0]

    def rate_on_cluster(nodes: int) -> float:
        with reserving({"CPU": 1, "GPU": 0}, nodes) as options:
            return ray.get(ray.remote(rate).options(**options).remote(nodes))

    with ray.init(address, log_to_driver=False):
        one, two = map(rate_on_cluster, (1, 2))
    print(f"Steps per second: {one:,.0f} on one node and {two:,.0f} on two, which is {two / one:.2f} times as many.")
    return two / one >= MARK_OF_TWO_NODES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agents", nargs="*", default=["ppo", "dqn", "xqc"])
    parser.add_argument("--steps", type=int, help="16,384 by default, or 65,536 with --ray, whose ratio varies more")
    parser.add_argument("--ray", metavar="HOST:PORT")
    arguments, holds = parser.parse_args(), True
    if arguments.ray:
        return int(not compare_nodes(ResourceSettings(ray=arguments.ray).ray or "", arguments.steps or 65_536))
    print("| Agent | Steps per second | Share of the ideal | Without sleeping | Same weights |\n|---|---|---|---|---|")
    steps = arguments.steps or 16_384
    for agent in arguments.agents:
        (rate, weights), (limit, expected) = (train(agent, steps, each) for each in (MEAN_SECONDS, 0))
        share, is_same = rate * MEAN_SECONDS / COPIES, all(np.array_equal(x, expected[n]) for n, x in weights.items())
        print(f"| {agent} | {rate:,.0f} | {share:.0%} | {limit:,.0f} | {'yes' if is_same else 'no'} |", flush=True)
        holds &= share >= MARK and is_same
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
