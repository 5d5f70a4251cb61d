"""Trains a Tensorforce agent file on CartPole, through a plain loop of act and observe.

    python -m benchmarks.tensorforce FILE.json [--seeds 0 1 2] [--episodes 300]

The exit code is 1 unless most seeds reach a mean return of 450 over 100 consecutive training episodes.
"""

import argparse
import sys

import numpy as np

from rlcore.tensorforce import Agent, Environment

WINDOW, MARK = 100, 450


def returns(file: str, seed: int, episodes: int) -> list[float]:
    environment = Environment.create(environment="gym", level="CartPole-v1", seed=seed)
    agent, found = Agent.create(agent=file, environment=environment, config={"seed": seed}), []
    for _ in range(episodes):
        states, terminal, total = environment.reset(), False, 0.0
        while not terminal:
            states, terminal, reward = environment.execute(actions=agent.act(states=states))
            agent.observe(terminal=terminal, reward=reward)
            total += reward
        found.append(total)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=300)
    arguments, passed = parser.parse_args(), 0
    print(f"| Seed | Episodes to reach a {WINDOW}-episode mean of {MARK} | Best mean | Final mean |\n|---|---|---|---|")
    for seed in arguments.seeds:
        means = np.convolve(returns(arguments.file, seed, arguments.episodes), np.ones(WINDOW) / WINDOW, "valid")
        reached = np.flatnonzero(means >= MARK)
        passed += bool(len(reached))
        until = reached[0] + WINDOW if len(reached) else "never"
        print(f"| {seed} | {until} | {means.max():.1f} | {means[-1]:.1f} |", flush=True)
    return int(2 * passed <= len(arguments.seeds))


if __name__ == "__main__":
    sys.exit(main())
