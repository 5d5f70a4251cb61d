"""The presets that `benchmarks.returns` trains, and the returns that it expects of them.

`published` is the return of one run of RL Baselines3 Zoo (DLR-RM/rl-baselines3-zoo, commit 22e3ff24, `benchmark.md`)
with the same number of steps, or None if the Zoo has no such run.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    agent: str
    environment: str
    steps: int
    published: float | None
    passing: float
    """The lowest median return over the seeds that `benchmarks.returns` accepts."""

    @property
    def name(self) -> str:
        return f"{self.agent}:{self.environment}"


NO_VELOCITY = "rlcore/CartPoleNoVelocity-v1"

MARKS = (
    Mark("ppo", "CartPole-v1", 100_000, 500, 495),
    Mark("ppo", NO_VELOCITY, 100_000, 500, 475),
    Mark("ppo", "Pendulum-v1", 100_000, -172.2, -200),
    Mark("ppo", "Acrobot-v1", 1_000_000, -73.5, -85),
    Mark("ppo", "MountainCar-v0", 1_000_000, -110.4, -120),
    Mark("ppo", "LunarLander-v3", 1_000_000, 242, 220),  # published for v2
    Mark("ppo", "Hopper-v5", 1_000_000, 2410, 2000),  # published for v3
    Mark("vpg", "CartPole-v1", 500_000, None, 450),
    Mark("a2c", "CartPole-v1", 500_000, 500, 475),
    Mark("a2c", "Acrobot-v1", 500_000, -83.4, -95),
    Mark("trpo", "CartPole-v1", 100_000, 500, 495),
    Mark("trpo", "Acrobot-v1", 100_000, -83.1, -95),
    Mark("trpo", "Pendulum-v1", 100_000, -174.6, -220),
    Mark("dqn", "CartPole-v1", 50_000, 500, 475),
    Mark("dqn", NO_VELOCITY, 200_000, None, 300),
    Mark("dqn", "Acrobot-v1", 100_000, -76.6, -90),
    Mark("dqn", "MountainCar-v0", 120_000, -100.8, -120),
    Mark("c51", "CartPole-v1", 100_000, None, 475),
    Mark("rainbow", "CartPole-v1", 100_000, None, 475),
    Mark("rainbow", "Acrobot-v1", 100_000, None, -85),
    Mark("naf", "Pendulum-v1", 40_000, None, -220),
    Mark("ddpg", "Pendulum-v1", 20_000, -152.1, -180),
    Mark("td3", "Pendulum-v1", 20_000, -151.9, -180),
    Mark("sac", "Pendulum-v1", 20_000, -157.0, -180),
)
