"""Measures how often the drift test raises a false alarm, and how often it finds a shift.

    python -m benchmarks.drift [--looks 1000]

Each look has a new reference of 20 episodes, and new traffic of a random length. The sources are made-up inputs, and
policies that were trained on real environments. The exit code is 1 if more than 1% of the unshifted looks raise one.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import closing

import numpy as np
from scipy.signal import lfilter

from flows.analysis.drift import Ranges, find_drift, ranges_of, statistics_of, with_episodes

Draw = Callable[[], np.ndarray]
"""Gives an episode, with a row for each step."""
Rows = tuple[np.ndarray, np.ndarray]
"""A table, and the episode of each row or -1."""
_STEPS = 100


def synthetic(rng: np.random.Generator) -> Draw:
    """A slow and a faster autoregression, an episode's constant, a clock, one that settles, spikes and flags."""
    step = np.arange(_STEPS)

    def autoregression(memory: float) -> np.ndarray:
        noise = rng.normal(0, np.sqrt(1 - memory**2), _STEPS)
        return lfilter([1], [1, -memory], noise, zi=[memory * rng.normal()])[0]

    def draw() -> np.ndarray:
        settling = rng.normal(0, 5) * 0.9**step + rng.normal(0, 0.01, _STEPS)
        spikes = np.exp(1.5 * autoregression(0.8))
        columns = autoregression(0.99), autoregression(0.9), np.full(_STEPS, rng.normal()), step, settling, spikes
        return np.transpose([*columns, *(np.full(_STEPS, rng.random() < 0.05) for _ in range(4))])

    return draw


def ranges_for(draw: Draw, normalizer: Ranges | None = None) -> Ranges:
    """From 20 new episodes. Without a `normalizer`, the ranges are at their narrowest."""
    statistics = statistics_of([draw() for _ in range(20)])
    unknown = np.full((2, count := len(statistics.least)), np.nan)
    base = normalizer or Ranges([*map(str, range(count))], unknown, unknown, np.zeros(count, bool), None)
    return with_episodes(base, statistics)


def _one_client(draw: Draw, rng: np.random.Generator) -> Rows:
    episodes = [draw() for _ in range(int(np.exp(rng.uniform(0, 4.5))))]
    ids = np.repeat(np.arange(len(episodes)), [len(each) for each in episodes])
    end = len(ids) - rng.integers(len(episodes[-1]))
    return np.concatenate(episodes)[:end], ids[:end]


def _fleet(draw: Draw, rng: np.random.Generator) -> Rows:
    """Fifty clients that began together, and are at the same step."""
    episodes = [draw() for _ in range(50)]
    steps = 1 + rng.integers(max(map(len, episodes)))
    rows = [(each[step], client) for step in range(steps) for client, each in enumerate(episodes) if step < len(each)]
    return np.array([row for row, _ in rows]), np.array([client for _, client in rows])


def _without_ids(traffic: Callable[..., Rows]) -> Callable[..., Rows]:
    return lambda *arguments: (table := traffic(*arguments)[0], np.full(len(table), -1))


TRAFFIC = {"one client": _one_client, "a fleet in step": _fleet}
TRAFFIC |= {f"{name}, no ids": _without_ids(each) for name, each in TRAFFIC.items()}


def alarms(draw: Draw, traffic: Callable[..., Rows], looks: int, normalizer: Ranges | None = None) -> float:
    rng = np.random.default_rng(1)
    return sum(bool(find_drift(ranges_for(draw, normalizer), *traffic(draw, rng), 0.01)) for _ in range(looks)) / looks


def detections(draw: Draw, shift: float, episodes: int, looks: int) -> float:
    """How often a shift of the faster autoregression, in standard deviations, is found after so many episodes."""
    found = 0
    for _ in range(looks):
        table = np.concatenate([draw() for _ in range(episodes)]) + shift * np.eye(10)[1]
        found += "1" in dict(find_drift(ranges_for(draw), table, np.arange(len(table)) // _STEPS, 0.01))
    return found / looks


def trained(environment: str, steps: int, rng: np.random.Generator) -> tuple[Draw, Ranges]:
    """Draws among 1,000 episodes of a policy, and its normaliser's ranges."""
    from rlcore import Trainer

    with closing(Trainer(environment, None, steps, settings={"evaluation": {"episodes": 1000}})) as trainer:
        trainer.run(steps)
        trainer.select()
        played, policy = trainer.score(record=True).trajectories.values(), trainer.best_policy()
    episodes = [np.transpose([*each.observations.values()]) for each in played]
    return lambda: episodes[rng.integers(len(episodes))], ranges_of(policy, None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--looks", type=int, default=1000)
    looks, rng, worst = parser.parse_args().looks, np.random.default_rng(0), 0.0
    sources = {"made up": (synthetic(rng), None)}
    sources |= {name: trained(name, steps, rng) for name, steps in (("CartPole-v1", 20_000), ("Pendulum-v1", 100_000))}
    print(f"| False alarms | {' | '.join(TRAFFIC)} |")
    for name, (draw, normalizer) in sources.items():
        shares = [alarms(draw, traffic, looks, normalizer) for traffic in TRAFFIC.values()]
        worst = max(worst, *shares)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    for shift in (1, 2, 3):
        shares = [detections(synthetic(rng), shift, episodes, looks // 10) for episodes in (5, 20, 100)]
        print(f"A shift of {shift} is found after 5, 20 and 100 episodes in", *(f"{share:.0%}" for share in shares))
    return int(worst > 0.01)


if __name__ == "__main__":
    sys.exit(main())
