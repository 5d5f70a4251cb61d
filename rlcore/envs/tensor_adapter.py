"""A tensor environment as a Gymnasium one, for evaluation, wrappers and the host driver."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlcore.envs.tensor import TensorEnv
from rlcore.ops import tf
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import Array


def batched(space: gym.Space, value: Any, count: int) -> Any:
    """`count` rows of a value, as tensors in the structure and the dtypes of its space."""
    if isinstance(space, gym.spaces.Dict):
        return {key: batched(part, value[key], count) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(batched(part, item, count) for part, item in zip(space, value, strict=True))
    return tf.constant(np.repeat(np.asarray(value, space.dtype)[None], count, 0))


class TensorAsGymnasium(gym.Env):
    """One copy, stepped through TensorFlow."""

    def __init__(self, tensor_env: TensorEnv) -> None:
        self.tensor_env = tensor_env
        self.observation_space, self.action_space = tensor_env.observation_space, tensor_env.action_space

        def reset(key: Array) -> tuple:
            state = tensor_env.reset(1, TensorRandom(key))
            return state, tensor_env.observe(state)

        def step(state: Any, action: Any, key: Array) -> tuple:
            state, reward, terminated = tensor_env.step(state, action, TensorRandom(key))
            return state, tensor_env.observe(state), reward, terminated

        self._reset, self._step = (tf.function(f, autograph=False).get_concrete_function for f in (reset, step))
        self._traced: dict[Any, Any] = {}

    def _call(self, trace: Any, *arguments: Any) -> Any:
        arguments = (*arguments, tf.constant(self.np_random.integers(2**63), tf.int64))
        if trace not in self._traced:
            self._traced[trace] = trace(*arguments)
        self._state, *results = self._traced[trace](*arguments)
        return tf.nest.map_structure(lambda x: x.numpy()[0], results)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        super().reset(seed=seed)
        return *self._call(self._reset), {}

    def step(self, action: Any) -> Any:
        return *self._call(self._step, self._state, batched(self.action_space, action, 1)), False, {}
