"""Steps copies of a Gymnasium environment, and reads what they return into batches."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from rlcore.envs.loading import Recipe
from rlcore.envs.spaces import interface_of
from rlcore.errors import InputError, RlcoreWarning
from rlcore.policy.arrays import Arrays
from rlcore.policy.interface import Interface, follow

Columns = dict[str, np.ndarray]

_AS_IS = {"float32": "fd", "int64": "l", "uint8": "B", "bool": "?"}
"""For a state's dtype, the codes of the arrays that need no check."""


class Seen(NamedTuple):
    """What some copies show, with one row for each."""

    states: Columns
    masks: Columns


class Outcome(NamedTuple):
    """The result of a step. After an episode's last step, `seen` is its real last observation."""

    seen: Seen
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Pool(Protocol):
    """Copies of an environment. They never reset by themselves, so the caller seeds every episode."""

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Seen:
        """Start an episode in each of `copies`, which are in increasing order."""

    def step(self, copies: Sequence[int], actions: Arrays) -> Outcome:
        """Step `copies`, with one row of `actions`, in the environment's values, for each."""

    def close(self) -> None: ...


def mask_method(env: gym.Env) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def _reset(env: gym.Env, seed: int) -> tuple[Any, Any]:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError("The environment's reset() must return (observation, info), as in Gymnasium.")
    return result


def inspect_copy(env: gym.Env, recipe: Recipe) -> Interface:
    """The interface of a built environment, which is reset once to see where its masks are."""
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            raise InputError(f"{recipe.settings.id} has no {space} that is a Gymnasium space.")
    try:
        observation, info = _reset(env, 0)
    except TypeError as error:
        raise InputError(f"{recipe.settings.id} failed in reset(seed=0): {error}") from error
    method = mask_method(env)
    places = {"observation": observation, "info": info, "method": method and method()}
    interface = interface_of(env.observation_space, env.action_space, places, recipe.settings.action_range)
    interface.read_states(observation)
    interface.read_masks(places)
    return interface


def stack(rows: Sequence[Arrays]) -> Columns:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class LocalPool:
    """Copies in this process."""

    def __init__(self, recipe: Recipe, interface: Interface, count: int, render: bool = False) -> None:
        self.recipe, self.interface = recipe, interface
        self.envs: list[gym.Env] = []
        try:
            self.envs.extend(recipe.build(render) for _ in range(count))
            if len({id(env.unwrapped) for env in self.envs}) < count:
                raise InputError(
                    f"{recipe.settings.id} gives the same object every time, so its copies would disturb each other. "
                    "Use a class, or a function that builds a new environment."
                )
        except BaseException:
            self.close()
            raise
        by_method = any(source.place == "method" for source in interface.masks.values())
        self._methods = [mask_method(env) if by_method else None for env in self.envs]
        self._readers = [
            (name, leaf.path, interface.states[name].shape, "" if leaf.start else _AS_IS[interface.states[name].dtype])
            for name, leaf in interface.state_leaves.items()
        ]
        self._ends_when_empty = recipe.settings.empty_mask == "terminate"
        self._ignores_info = not interface.masks and any(spec.choices for spec in interface.actions.values())

    def _empty(self, rows: int) -> Columns:
        return {name: np.empty((rows, *spec.shape), spec.dtype) for name, spec in self.interface.states.items()}

    def _read(self, copy: int, observation: Any, info: Any, states: Columns, row: int) -> Columns:
        """Writes the states to their `row`, and returns the masks."""
        for name, path, shape, as_is in self._readers:
            value = follow(observation, path) if path else observation
            fits = type(value) is np.ndarray and value.shape == shape and value.dtype.char in as_is
            states[name][row] = value if fits else self.interface.read_state(name, value)
        if self.interface.masks:
            method = self._methods[copy]
            return self.interface.read_masks({"observation": observation, "info": info, "method": method and method()})
        if self._ignores_info and info and follow(info, ("action_mask",)) is not None:
            self._ignores_info = False
            message = 'info["action_mask"] is ignored, because reset() does not return one too.'
            warnings.warn(message, RlcoreWarning, stacklevel=1)
        return {}

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Seen:
        states, pairs = self._empty(len(copies)), enumerate(zip(copies, seeds, strict=True))
        masks = [self._read(copy, *_reset(self.envs[copy], int(seed)), states, row) for row, (copy, seed) in pairs]
        return Seen(states, stack(masks))

    def step(self, copies: Sequence[int], actions: Arrays) -> Outcome:
        states, rows = self._empty(len(copies)), []
        for row, (copy, action) in enumerate(zip(copies, self.interface.each_action(actions), strict=True)):
            result = self.envs[copy].step(action)
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise InputError(
                    "The environment's step() must return (observation, reward, terminated, truncated, info)."
                )
            observation, reward, terminated, truncated, info = result
            masks = self._read(copy, observation, info, states, row)
            if self._ends_when_empty and not all(mask.any(-1).all() for mask in masks.values()):
                terminated = True
            rows.append((masks, _number(reward), bool(terminated), bool(truncated)))
        all_masks, *scalars = zip(*rows, strict=True)
        return Outcome(Seen(states, stack(all_masks)), *map(np.array, scalars))

    def close(self) -> None:
        while self.envs and not self.recipe.is_instance:
            self.envs.pop().close()


def _number(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(f"The environment's reward must be one number, not {reward!r}.") from None
