"""Validates a tensor environment, and gives it Gymnasium's API for evaluation, wrappers and the host driver."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rlcore.envs.tensor import TensorEnv
from rlcore.errors import InputError
from rlcore.ops import TensorRandom, tf
from rlcore.policy import Array

_CHECK_COUNT = 7
"""The batch size in `check_tensor_env`. It is unlikely to equal the size of another axis."""


def _batched(space: gym.Space, value: Any, count: int) -> Any:
    """Repeat a value `count` times along a new first axis, as tensors with the structure and dtypes of its space."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _batched(part, value[key], count) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_batched(part, item, count) for part, item in zip(space, value, strict=True))
    return tf.constant(np.repeat(np.asarray(value, space.dtype)[None], count, 0))


class TensorAsGymnasium(gym.Env):
    """Runs a tensor environment with a batch size of one."""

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
        return *self._call(self._step, self._state, _batched(self.action_space, action, 1)), False, {}


def _signature(value: Any) -> Any:
    def text(x: Any) -> str:
        return f"{x.dtype.name}{x.shape.as_list() if x.shape.rank is not None else '[?]'}"

    return tf.nest.map_structure(lambda x: text(x) if tf.is_tensor(x) else type(x).__name__, value)


def _require_rows(what: str, value: Any) -> None:
    for part in tf.nest.flatten(value):
        if not (tf.is_tensor(part) and part.shape.is_fully_defined() and part.shape[:1] == [_CHECK_COUNT]):
            raise ValueError(f"{what} must be tensors of fixed shape with a row for each copy, not {_signature(value)}")


def check_tensor_env(env: TensorEnv, name: str) -> None:
    """Trace `reset`, `observe` and `step` once, so that a mistake gets a clear message and not one from XLA."""

    @contextmanager
    def calling(method: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            if isinstance(error, tf.errors.OperatorNotAllowedInGraphError):
                reason = "Python cannot branch on a tensor or loop over one. Use tf.where and tf.unstack."
            raise InputError(f"{name} fails in {method}() with {_CHECK_COUNT} copies: {reason}") from error

    def call_methods(key: Array) -> None:
        random = TensorRandom(key)
        with calling("reset"):
            state = env.reset(_CHECK_COUNT, random)
            _require_rows("the state", state)
        with calling("observe"):
            _require_rows("the observation", env.observe(state))
        with calling("step"):
            before, space = _signature(state), copy.deepcopy(env.action_space)
            result = env.step(state, _batched(space, space.sample(), _CHECK_COUNT), random)
            if not isinstance(result, tuple | list) or len(result) != 3:
                raise ValueError("it must return (state, reward, terminated)")
            if _signature(result[0]) != before:
                raise ValueError(f"it must keep the state's form {before}, not make it {_signature(result[0])}")
            for what, value in zip(("the reward", "terminated"), result[1:], strict=True):
                if not tf.is_tensor(value) or value.shape != [_CHECK_COUNT]:
                    raise ValueError(f"{what} must be a tensor of shape [{_CHECK_COUNT}], not {_signature(value)}")

    if isinstance(env.action_space, gym.Space):
        tf.function(call_methods, autograph=False).get_concrete_function(tf.TensorSpec((), tf.int64))
