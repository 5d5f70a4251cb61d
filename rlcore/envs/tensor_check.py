"""Checks a tensor environment against its protocol, so that a mistake is named before XLA stumbles over it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from rlcore.envs.tensor import TensorEnv
from rlcore.envs.tensor_adapter import batched
from rlcore.errors import InputError
from rlcore.ops import tf
from rlcore.ops.random import TensorRandom
from rlcore.policy.arrays import Array

COUNT = 7
"""Copies in the trial: more than one, and unlikely to be the size of another axis."""


def _form(value: Any) -> Any:
    def text(x: Any) -> str:
        return f"{x.dtype.name}{x.shape.as_list() if x.shape.rank is not None else '[?]'}"

    return tf.nest.map_structure(lambda x: text(x) if tf.is_tensor(x) else type(x).__name__, value)


def _require_rows(what: str, value: Any) -> None:
    for part in tf.nest.flatten(value):
        if not (tf.is_tensor(part) and part.shape.is_fully_defined() and part.shape[:1] == [COUNT]):
            raise ValueError(f"{what} must be tensors of fixed shape with a row for each copy, not {_form(value)}")


def check_tensor_env(env: TensorEnv, name: str) -> None:
    """Trace `reset`, `observe` and `step` once. Nothing runs."""

    @contextmanager
    def calling(method: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            if isinstance(error, tf.errors.OperatorNotAllowedInGraphError):
                reason = "Python cannot branch on a tensor or loop over one. Use tf.where and tf.unstack."
            raise InputError(f"{name} fails in {method}() with {COUNT} copies: {reason}") from error

    def trial(key: Array) -> None:
        random = TensorRandom(key)
        with calling("reset"):
            state = env.reset(COUNT, random)
            _require_rows("the state", state)
        with calling("observe"):
            _require_rows("the observation", env.observe(state))
        with calling("step"):
            before, space = _form(state), copy.deepcopy(env.action_space)
            result = env.step(state, batched(space, space.sample(), COUNT), random)
            if not isinstance(result, tuple | list) or len(result) != 3:
                raise ValueError("it must return (state, reward, terminated)")
            if _form(result[0]) != before:
                raise ValueError(f"it must keep the state's form {before}, not make it {_form(result[0])}")
            for what, value in zip(("the reward", "terminated"), result[1:], strict=True):
                if not tf.is_tensor(value) or value.shape != [COUNT]:
                    raise ValueError(f"{what} must be a tensor of shape [{COUNT}], not {_form(value)}")

    if isinstance(env.action_space, gym.Space):
        tf.function(trial, autograph=False).get_concrete_function(tf.TensorSpec((), tf.int64))
