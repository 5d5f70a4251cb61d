"""The jobs of `benchmarks.speed`. rlcore and the other libraries (peers) get equivalent settings for each."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any


@dataclass(frozen=True)
class Job:
    title: str
    agent: str
    environment: str
    steps: int
    copies: int
    targets: dict[str, dict[str, float]]
    """The ways to run rlcore, each with the speed-up over each peer below which the benchmark exits with 1.

    `compiled` and `host` are the drivers. `again` is the compiled driver with a filled compile cache.
    """
    peers: tuple[str, ...]
    sb3: dict[str, Any]
    """Stable-Baselines3's arguments, from which the other peers derive theirs. `{"linear": x}` decays from x to 0."""
    agent_settings: dict[str, Any] = field(default_factory=dict)
    """The rlcore settings that have to differ from its preset in order to match `sb3`."""
    normalize: bool = False
    """Whether the peer normalises observations and rewards."""
    episodes: int = 20
    """The number of episodes on which the final weights are evaluated."""
    products: tuple[int, int] = (0, 0)
    """The scalar multiplications in matrix products, per environment step and per gradient step.

    They give the lower bound on the job's time.
    """


def _mlp(*sizes: int) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))


def _ppo(states: int, actions: int, batch: int) -> tuple[int, int]:
    """`Job.products` for PPO. A backward pass costs two forward passes, minus the unused gradient of the input."""
    both = _mlp(states, 64, 64, actions) + _mlp(states, 64, 64, 1)
    return both, batch * (3 * both - 2 * states * 64)


def _actor_critic(*hidden: int, outputs: int, batch: int, critics: int, delay: int) -> tuple[int, int]:
    """`Job.products` for SAC or TD3 on Pendulum. The actor learns every `delay` steps, through `critics` critics."""
    actor, critic = _mlp(3, *hidden, outputs), _mlp(4, *hidden, 1)
    return actor, batch * (actor + 2 * critic + 6 * critic + (3 * actor + 2 * critics * critic) // delay)


_PLAIN = {"normalize_observations": False, "normalize_rewards": False}
_CARTPOLE = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
_CARTPOLE |= {"learning_rate": {"linear": 1e-3}, "clip_range": {"linear": 0.2}}
_EVERY_STEP = _PLAIN | {"batch_size": 256, "learning_starts": 100, "rollout_steps": 1, "gradient_steps": 1}
_EVERY_STEP |= {"discount": 0.99, "memory": {"capacity": 1_000_000}, "optimizer_epsilon": 1e-8, "max_gradient_norm": 0}
_LSTM = _mlp(2, 256) + _mlp(64, 256) + _mlp(64, 64, 2)
_NATURE_FIRST = 20 * 20 * 32 * 8 * 8 * 4
_NATURE = _NATURE_FIRST + 9 * 9 * 64 * 4 * 4 * 32 + 7 * 7 * 64 * 3 * 3 * 64 + _mlp(3136, 512, 7)

JOBS = {
    "ppo-cartpole": Job(
        *("PPO CartPole", "ppo", "CartPole-v1", 100_000, 8),
        targets={"compiled": {"sb3": 8, "rejax": 1.7}, "again": {"sb3": 13}, "host": {"sb3": 5}},
        peers=("sb3", "sbx", "rejax"),
        sb3=_CARTPOLE,
        products=_ppo(4, 2, 256),
    ),
    "ppo-wide": Job(
        *("PPO CartPole, 64 environments", "ppo", "CartPole-v1", 1_000_000, 64),
        targets={"compiled": {"sb3": 6}},
        peers=("sb3", "rejax"),
        sb3=_CARTPOLE | {"n_steps": 128, "batch_size": 2048, "n_epochs": 4},
        agent_settings={"rollout_steps": 128, "batch_size": 2048, "epochs": 4},
        products=_ppo(4, 2, 2048),
    ),
    "ppo-4096": Job(
        *("PPO CartPole, 4,096 environments", "ppo", "CartPole-v1", 80 * 32 * 4096, 4096),
        targets={"compiled": {}},
        peers=("sb3", "rejax"),
        sb3=_CARTPOLE | {"batch_size": 16_384, "n_epochs": 4},
        agent_settings={"rollout_steps": 32, "batch_size": 16_384, "epochs": 4},
        products=_ppo(4, 2, 16_384),
    ),
    "ppo-lunar": Job(
        *("PPO LunarLander", "ppo", "LunarLander-v3", 100_000, 16),
        targets={"host": {"sb3": 5}},
        peers=("sb3",),
        sb3={"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
        agent_settings=_PLAIN | {"rollout_steps": 1024, "batch_size": 64, "epochs": 4, "learning_rate": 3e-4},
        products=_ppo(8, 4, 64),
    ),
    "ppo-hopper": Job(
        *("PPO Hopper", "ppo", "Hopper-v5", 100_000, 8),
        targets={"host": {"sb3": 5}},
        peers=("sb3",),
        sb3={"n_steps": 256, "learning_rate": {"linear": 3e-4}, "policy_kwargs": {"log_std_init": -0.5}},
        normalize=True,
        products=_ppo(11, 3, 64),
    ),
    "ppo-lstm": Job(
        *("PPO with LSTM, CartPole without velocities", "ppo", "rlcore/CartPoleNoVelocity-v1", 100_000, 8),
        targets={"compiled": {"sb3-contrib": 5}},
        peers=("sb3-contrib",),
        sb3={"n_steps": 64, "batch_size": 128, "gamma": 0.98, "learning_rate": {"linear": 1e-3}}
        | {"policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [64], "activation_fn": "ReLU"}},
        normalize=True,
        products=(2 * _LSTM, 128 * 6 * _LSTM),
    ),
    "dqn-cartpole": Job(
        *("DQN CartPole", "dqn", "CartPole-v1", 50_000, 1),
        targets={"compiled": {"sb3": 3.5, "sbx": 1.5}},
        peers=("sb3", "sbx"),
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
        agent_settings=_PLAIN
        | {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "memory": {"capacity": 100_000},
            "learning_starts": 1000,
            "target_sync_frequency": 128,  # SB3 updates the target only between sets of 128 gradient steps
            "rollout_steps": 256,
            "gradient_steps": 128,
            "exploration": {"type": "linear", "initial": 1, "final": 0.04, "fraction": 0.16},
            "network": {"hidden": [256, 256]},
            "horizon": 1,
            "double": False,
            "optimizer_epsilon": 1e-8,
        },
        products=(_mlp(4, 256, 256, 2), 64 * 4 * _mlp(4, 256, 256, 2)),
    ),
    "sac-pendulum": Job(
        *("SAC Pendulum", "sac", "Pendulum-v1", 2_500, 1),
        targets={"compiled": {"sb3": 2.5, "sbx": 1}, "again": {}},
        peers=("sb3", "sbx", "rltools"),
        sb3={"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [256, 256]}},
        agent_settings=_EVERY_STEP | {"initial_temperature": 1, "network": {"hidden": [256, 256]}},
        products=_actor_critic(256, 256, outputs=2, batch=256, critics=2, delay=1),
    ),
    "td3-pendulum": Job(
        *("TD3 Pendulum", "td3", "Pendulum-v1", 2_500, 1),
        targets={"compiled": {"sb3": 1.7, "sbx": 1}},
        peers=("sb3", "sbx"),
        sb3={"learning_rate": 1e-3, "action_noise": 0.1, "policy_kwargs": {"net_arch": [400, 300]}},
        agent_settings=_EVERY_STEP
        | {"action_noise": 0.1, "target_sync_frequency": 2, "network": {"hidden": [400, 300]}},
        products=_actor_critic(400, 300, outputs=1, batch=256, critics=1, delay=2),
    ),
    "ppo-pong": Job(
        *("PPO Pong", "ppo", "ALE/Pong-v5", 20_000, 8),
        targets={"host": {"sb3": 1.6}},
        peers=("sb3",),
        sb3={"n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
        | {"learning_rate": {"linear": 2.5e-4}, "clip_range": {"linear": 0.1}},
        episodes=2,
        products=(_NATURE, 256 * (3 * _NATURE - _NATURE_FIRST)),
    ),
}
