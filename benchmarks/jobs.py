"""The jobs that are timed. Each peer's arguments equal the rlcore preset, gradient step for gradient step."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    agent: str
    environment: str
    steps: int
    targets: dict[str, float]
    """For each driver, how many times faster than Stable-Baselines3 it is to be."""
    copies: int
    sb3: dict[str, Any]
    """Stable-Baselines3's arguments. `{"linear": x}` falls from x to 0."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """rlcore's agent settings, where the preset differs from the peer's."""


JOBS = {
    "ppo-cartpole": Job(
        "ppo",
        "CartPole-v1",
        100_000,
        targets={"compiled": 4, "host": 3},
        copies=8,
        sb3={
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": {"linear": 1e-3},
            "clip_range": {"linear": 0.2},
        },
    ),
}
