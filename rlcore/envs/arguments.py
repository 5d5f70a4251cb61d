"""Validates all arguments that the user's own loop passes to `Agent` or `Recorder`, before a call takes effect."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlcore.envs.adapters import read_terminal
from rlcore.envs.inspection import inspect_environment
from rlcore.envs.loading import EnvFactory
from rlcore.envs.spaces import interface_of
from rlcore.envs.spec_dicts import interface_of_specs, with_optional_masks
from rlcore.envs.vector import Observations
from rlcore.errors import InputError
from rlcore.policy.faults import first_fault
from rlcore.policy.interface import Interface, flattened, follow
from rlcore.policy.specs import spread


class UserTransition(NamedTuple):
    """One transition from the user. Its arrays have one row, and its actions are in the agent's units."""

    observations: Observations
    actions: dict[str, np.ndarray]
    reward: float
    terminal: int
    after: Observations | None


def interface_for(states: Any, actions: Any, factory: EnvFactory | None) -> Interface:
    """The interface from the given specs, or from an environment. An instance of the caller's is not reset."""
    if (states is None) != (actions is None) or (states is None) == (factory is None):
        raise InputError("Give either states= and actions=, or environment=.")
    if factory is None:
        return with_optional_masks(interface_of_specs(states, actions))
    if not factory.is_instance:
        return with_optional_masks(inspect_environment(factory))
    env = factory.build()
    places = {"observation": copy.deepcopy(env.observation_space).sample()}
    interface = interface_of(env.observation_space, env.action_space, places, factory.settings.action_range)
    return with_optional_masks(interface)


def _split_rows(value: Any, count: int, what: str, has_tuple_space: bool = False) -> list[Any]:
    """Split a batch, given as a list of rows or as a dict of arrays, into `count` rows.

    With `has_tuple_space`, a tuple holds the parts of a `Tuple` space. Otherwise it is a sequence of rows.
    """
    if value is None:
        return [None] * count
    if isinstance(value, Mapping):
        parts = {key: _split_rows(part, count, what, has_tuple_space) for key, part in value.items()}
        return [{key: part[row] for key, part in parts.items()} for row in range(count)]
    if has_tuple_space and isinstance(value, tuple):
        return list(zip(*(_split_rows(part, count, what, has_tuple_space) for part in value), strict=True))
    if (found := length(value)) != count:
        raise InputError(f"{what} must have {count} rows, one for each step, but has {found or 'none'}.")
    return list(value)


def length(value: Any) -> int | None:
    """The size of the first axis, or None for a scalar."""
    return len(value) if hasattr(value, "__len__") and getattr(value, "ndim", None) != 0 else None


def read_reward(reward: Any) -> float:
    try:
        number = reward if type(reward) is float else float(np.asarray(reward, np.float64).item())
    except (TypeError, ValueError):
        number = math.nan
    if not abs(number) < 3e38:  # It must fit float32. NaN fails this test too.
        raise InputError(f"The reward must be one finite number, not {reward!r:.80}.")
    return number


def agent_actions(interface: Interface, name: str, value: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
    """Validate a batch of values of one action, and convert them from the environment's units to the agent's."""
    spec, start = interface.actions[name], interface.action_leaves[name].start
    try:
        array = np.asarray(value, np.float64)
        if [n for n in array.shape if n != 1] != [n for n in batch_shape + spec.shape if n != 1]:
            raise ValueError(f"its shape is {array.shape}")
        array = array.reshape(batch_shape + spec.shape) - spread(start, spec.shape, "int64")
        if not np.isfinite(array).all():
            raise ValueError("it is missing or not finite")
        if spec.choices and ((array % 1 != 0) | (array < 0) | (array >= spec.possible.sum(-1))).any():
            raise ValueError("it has a value that does not exist")
    except (TypeError, ValueError) as error:
        raise InputError(f"The action {name!r} is not {spec.describe()}: {error}.") from None
    return np.asarray(array if spec.choices else spec.to_unit(np.clip(array, *spec.bounds)), spec.dtype)


def require_allowed(name: str, action: np.ndarray, mask: np.ndarray) -> None:
    allowed = np.take_along_axis(mask, action.astype(np.int64)[..., None], -1)
    if not allowed.all():
        row = np.argwhere(~allowed)[0, 0]
        raise InputError(f"The action {name!r} has a value that its mask forbids, in row {row}.")


class ArgumentReader:
    """Converts the user's observations and actions, nested like their spaces, to named arrays of one row."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self._has_tuple_space = {
            what: any(isinstance(key, int) for leaf in leaves.values() for key in leaf.path)
            for what, leaves in (("states", interface.state_leaves), ("actions", interface.action_leaves))
        }

    def rows(self, value: Any, count: int, what: str) -> list[Any]:
        return _split_rows(value, count, what, self._has_tuple_space.get(what.removeprefix("next_"), False))

    def observations(self, observation: Any, mask: Any = None, final: bool = False) -> Observations:
        """One observation with its masks. Only an episode's `final` observation may have every action masked out."""
        states, masks = self.interface.read_observation(observation, mask)
        observations = Observations(
            {name: x[None] for name, x in states.items()}, {name: x[None] for name, x in masks.items()}
        )
        if fault := first_fault(observations.states, {} if final else observations.masks):
            raise InputError(f"{fault}.")
        return observations

    def actions(self, given: Any, observations: Observations) -> dict[str, np.ndarray]:
        interface, flat = self.interface, flattened(given) if isinstance(given, Mapping) else {}
        actions = {
            name: agent_actions(interface, name, flat.get(name, follow(given, leaf.path)), (1,))
            for name, leaf in interface.action_leaves.items()
        }
        for name, mask in observations.masks.items():
            require_allowed(name, actions[name], mask)
        return actions

    def steps(
        self, states: Any, actions: Any, reward: Any, terminal: Any, next_states: Any, mask: Any, next_mask: Any
    ) -> list[UserTransition]:
        """One transition if `terminal` and `reward` are scalars, and otherwise one for each of their entries."""
        arguments = {"states": states, "actions": actions, "reward": reward, "terminal": terminal}
        arguments |= {"next_states": next_states, "mask": mask, "next_mask": next_mask}
        count = length(terminal)
        if count is None and (length(reward) or 1) > 1:
            raise InputError("terminal must have an entry for each step, as reward has.")
        if count is None:
            return [self._step(*arguments.values())]
        steps: list[UserTransition] = []
        for row in zip(*(self.rows(value, count, what) for what, value in arguments.items()), strict=True):
            try:
                steps.append(self._step(*row))
            except InputError as error:
                raise InputError(f"Step {len(steps)} of the batch: {error}") from None
        return steps

    def _step(
        self, states: Any, actions: Any, reward: Any, terminal: Any, next_states: Any, mask: Any, next_mask: Any
    ) -> UserTransition:
        observations, terminal = self.observations(states, mask), read_terminal(terminal)
        after = None if next_states is None else self.observations(next_states, next_mask, final=terminal > 0)
        return UserTransition(observations, self.actions(actions, observations), read_reward(reward), terminal, after)
