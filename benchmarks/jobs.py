"""The jobs that are timed. The peer's arguments equal rlcore's settings, gradient step for gradient step."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    agent: str
    environment: str
    steps: int
    targets: dict[str, float | None]
    """For each driver, how many times faster than Stable-Baselines3 it is to be."""
    copies: int
    sb3: dict[str, Any]
    """Stable-Baselines3's arguments. `{"linear": x}` falls from x to 0."""
    agent_settings: dict[str, Any] = field(default_factory=dict)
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
    "dqn-cartpole": Job(
        "dqn",
        "CartPole-v1",
        50_000,
        targets={"compiled": 2.5, "host": None},
        copies=1,
        sb3={
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1000,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
        agent_settings={
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "memory": {"capacity": 100_000},
            "learning_starts": 1000,
            "target_sync_frequency": 128,  # the peer copies between its bursts of 128 gradient steps
            "rollout_steps": 256,
            "gradient_steps": 128,
            "exploration": {"type": "linear", "initial": 1, "final": 0.04, "fraction": 0.16},
            "network": {"hidden": [256, 256]},
            "horizon": 1,
            "double": False,
            "optimizer_epsilon": 1e-8,
            "normalize_observations": False,
            "normalize_rewards": False,
        },
    ),
    "sac-pendulum": Job(
        "sac",
        "Pendulum-v1",
        2_500,
        targets={"compiled": 1.6, "host": None},
        copies=1,
        sb3={"learning_rate": 1e-3},
        agent_settings={
            "discount": 0.99,
            "batch_size": 256,
            "memory": {"capacity": 1_000_000},
            "learning_starts": 100,
            "rollout_steps": 1,
            "gradient_steps": 1,
            "initial_temperature": 1,
            "network": {"hidden": [256, 256]},
            "optimizer_epsilon": 1e-8,
            "max_gradient_norm": 0,
            "normalize_observations": False,
            "normalize_rewards": False,
        },
    ),
}
