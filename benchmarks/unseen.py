"""Runs `auto` and `ppo` once on environments that had no part in choosing `auto`'s settings.

    python -m benchmarks.unseen [Reacher Blackjack ...]

Both are scored on the same episodes. The exit code is 1 if `auto` is clearly worse on any. It needs the packages
`flappy-bird-gymnasium`, `icu-sepsis`, `gym` and `or-gymnasium`.
"""

import math
import sys

import numpy as np

from rlcore import Trainer

ROWS = (
    ({"id": "Reacher-v5"}, 20_000, 200),
    ({"id": "Blackjack-v1"}, 50_000, 5000),
    ({"id": "or_gymnasium:Newsvendor-v0"}, 20_000, 500),
    ({"id": "icu_sepsis:Sepsis/ICU-Sepsis-v2"}, 50_000, 3000),
    (
        {"id": "flappy_bird_gymnasium:FlappyBird-v0", "kwargs": {"use_lidar": False}, "max_episode_steps": 1000},
        50_000,
        100,
    ),
)
"""The environment, the steps, and the episodes of the score."""


def main() -> int:
    print("| Environment | Steps | Agent | `auto` | `ppo` | Difference |\n|---|---|---|---|---|---|")
    is_worse = False
    for environment, steps, episodes in ROWS:
        if not any(part in environment["id"] for part in sys.argv[1:] or [""]):
            continue
        scores = {}
        for agent in "ppo", "auto":
            with Trainer(environment, agent, steps, settings={"evaluation": {"episodes": episodes}}) as trainer:
                scores[agent] = np.array(trainer.fit().returns)
        gains = scores["auto"] - scores["ppo"]
        gain, half = gains.mean(), 1.96 * gains.std(ddof=1) / math.sqrt(len(gains))
        is_worse |= gain + half < 0
        cells = (
            environment["id"],
            f"{steps:,}",
            trainer.settings.agent.type,
            *(f"{scores[x].mean():.4g}" for x in ("auto", "ppo")),
        )
        print(f"| {' | '.join(cells)} | {gain:.3g} ± {half:.2g} |", flush=True)
    return int(is_worse)


if __name__ == "__main__":
    sys.exit(main())
