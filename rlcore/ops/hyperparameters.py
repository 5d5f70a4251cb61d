"""The current values of an agent's numeric settings and schedules."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.backend.tensorflow import tf
from rlcore.config.agents import AgentSettings
from rlcore.policy import Array


def hyperparameter_names(settings: AgentSettings) -> list[str]:
    """In the order of the vector in which compiled code receives them."""
    given = settings.runtime_values()
    return sorted(["timesteps", *given, *(["is_warm"] if "learning_starts" in given else [])])


class Hyperparameters(dict[str, Array]):
    """Scalars, read as `hyper.discount` or `hyper["discount"]`. Each agent has those of its own settings.

    They are arguments of the compiled update, so a schedule or another value needs no new compilation.
    The fields are listed so that mypy finds a misspelt one. docs/settings.md describes them.
    """

    timesteps: Array
    """Environment steps before the rollout."""

    discount: Array
    horizon: Array
    reward_clip: Array
    exploration: Array
    exploration_hold: Array
    action_noise: Array
    noise_theta: Array

    learning_rate: Array
    optimizer_epsilon: Array
    momentum: Array
    weight_decay: Array
    l2_regularization: Array
    max_gradient_norm: Array

    epochs: Array
    gae_lambda: Array
    clip_range: Array
    entropy_weight: Array
    value_weight: Array
    critic_steps: Array
    critic_learning_rate: Array
    max_kl: Array
    damping: Array
    conjugate_gradient_steps: Array
    line_search_steps: Array

    learning_starts: Array
    is_warm: Array
    """1 if an agent with a replay buffer began with learned weights, and otherwise 0."""
    gradient_steps: Array
    target_sync_frequency: Array
    target_update_weight: Array
    huber_delta: Array
    policy_delay: Array
    target_noise: Array
    target_noise_clip: Array
    target_entropy: Array
    max_temperature: Array
    expectile: Array
    inverse_temperature: Array

    if not TYPE_CHECKING:  # If mypy saw this method, it would accept any name.

        def __getattr__(self, name: str) -> Array:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(f"{name} is not a numeric setting or a schedule of this agent.") from None

    def replace(self, **changes: Any) -> "Hyperparameters":
        return Hyperparameters(self, **changes)

    def to_vector(self) -> np.ndarray:
        """One argument costs a compiled call far less than thirty."""
        return np.array([self[name] for name in sorted(self)], np.float32)

    @classmethod
    def from_vector(cls, settings: AgentSettings, vector: Array) -> "Hyperparameters":
        return cls(zip(hyperparameter_names(settings), tf.unstack(vector), strict=True))
