"""The returns that the presets must reach.

`published` is one run of RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo, commit 22e3ff24, `benchmark.md`) with the
same budget. Where there is none, the mark is this project's own.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    agent: str
    environment: str
    steps: int
    published: float | None
    passing: float
    """The least median over the seeds."""

    @property
    def name(self) -> str:
        return f"{self.agent}:{self.environment}"


NO_VELOCITY = "rlcore/CartPoleNoVelocity-v1"

MARKS = (
    Mark("ppo", "CartPole-v1", 100_000, 500, 495),
    Mark("ppo", NO_VELOCITY, 100_000, 500, 475),
    Mark("ppo", "Pendulum-v1", 100_000, -172.2, -200),
    Mark("ppo", "Acrobot-v1", 1_000_000, -73.5, -85),
    Mark("dqn", "CartPole-v1", 50_000, 500, 475),
    Mark("dqn", NO_VELOCITY, 200_000, None, 300),
    Mark("dqn", "Acrobot-v1", 100_000, -76.6, -90),
    Mark("dqn", "MountainCar-v0", 120_000, -100.8, -120),
    Mark("c51", "CartPole-v1", 100_000, None, 475),
    Mark("rainbow", "CartPole-v1", 100_000, None, 475),
    Mark("rainbow", "Acrobot-v1", 100_000, None, -85),
)
