"""The protocol of environments written in TensorFlow, which can be compiled together with the agent."""

from typing import Any, Protocol, runtime_checkable

import gymnasium as gym

from rlcore.policy.arrays import Array, Random

TENSOR_ENV_MEMBERS = "observation_space", "action_space", "max_episode_steps", "reset", "step", "observe"


@runtime_checkable
class TensorEnv(Protocol):
    """An environment as pure TensorFlow functions over a batch of copies, which is every tensor's first axis.

    The state is a tensor, or a dict or tuple of tensors. Observations and actions are nested as the spaces are,
    and a mask is a key of a dict observation. The driver starts new episodes and applies the time limit.
    Environments that hash and compare by value, as a frozen dataclass does, share compiled code when equal.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None

    def reset(self, count: int, random: Random) -> Any:
        """The first states of `count` episodes."""

    def step(self, state: Any, action: Any, random: Random) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode has terminated."""

    def observe(self, state: Any) -> Any:
        """What the agent sees of a state."""
