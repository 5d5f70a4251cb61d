"""Adapts environments written for Tensorforce or for the legacy `gym` package to Gymnasium's API."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import mtrand

from rlcore.envs.spec_dicts import interface_of_specs, space_of
from rlcore.errors import InputError
from rlcore.policy import Interface

OLD_INTERFACE = (
    "This environment is written for a Tensorforce before 0.5. Make states() and actions() methods that give specs "
    "with a type, name the argument execute(actions), and return (states, terminal, reward) in this order."
)


def is_tensorforce(env: Any) -> bool:
    """Whether a class or an object has the methods of a Tensorforce environment."""
    return all(inspect.getattr_static(env, name, None) is not None for name in ("execute", "states", "actions"))


def is_legacy_gym(env: Any) -> bool:
    legacy = sys.modules.get("gym")
    return legacy is not None and isinstance(env, getattr(legacy, "Env", ()))


def require_current_interface(env: Any) -> None:
    """Before Tensorforce 0.5, reward and terminal were swapped. Rewards of 0, 1 or 2 would hide that mistake."""
    if not (callable(env.states) and callable(env.actions) and _accepts(env.execute, "actions")):
        raise InputError(OLD_INTERFACE)


def _accepts(function: Callable[..., Any], keyword: str) -> bool:
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def read_terminal(terminal: Any) -> int:
    """Tensorforce's terminal flag as an int: 0 while the episode runs, 1 if it terminated, 2 if it was truncated."""
    if type(terminal) in (int, bool) and 0 <= terminal <= 2:
        return int(terminal)
    array = np.asarray(terminal)
    if array.size != 1 or array.dtype.kind not in "biuf" or array.item() not in (0, 1, 2):
        raise InputError(f"terminal must be 0 to go on, 1 for an end or 2 for a cut, not {terminal!r:.80}.")
    return int(array.item())


def read_execution(result: Any) -> tuple[Any, int, Any]:
    """Validate the result of a Tensorforce environment's `execute`, and return (states, terminal, reward)."""
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise InputError("The environment's execute() must return (states, terminal, reward).")
    states, terminal, reward = result
    if isinstance(reward, bool | np.bool_) and not isinstance(terminal, bool | np.bool_):
        raise InputError("execute() gave a bool as its reward. It must return (states, terminal, reward).")
    return states, read_terminal(terminal), reward


def plain(action: Any) -> Any:
    """Convert the NumPy scalars in a nested action to Python's int, float and bool."""
    if isinstance(action, dict):
        return {key: plain(part) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(map(plain, action))
    return action if action.ndim else action.item()


def apply_time_limit(env: Any, limit: int | None) -> int | None:
    """Return the lower of `limit` and the environment's own time limit. Set `limit` on one that has none."""
    own = getattr(env, "max_episode_timesteps", None)
    own = own() if callable(own) else own
    if own is None and limit is not None:
        env.max_episode_timesteps = lambda: limit
    return min((int(value) for value in (own, limit) if value is not None), default=None)


class TensorforceAsGymnasium(gym.Env):
    """Moves action masks to `info`. Tensorforce has no seeds, so each copy gets its own global random generators."""

    def __init__(self, env: Any) -> None:
        require_current_interface(env)
        self.inner, states, actions = env, env.states(), env.actions()
        self.observation_space, self.action_space = space_of(states, "states"), space_of(actions, "actions")
        self._interface: Interface = interface_of_specs(states, actions)
        self._unmasked = {name: None for name, spec in self._interface.actions.items() if spec.type == "int"}
        self._seed_generators(0)

    def _seed_generators(self, seed: int) -> None:
        self._numpy, self._python = np.random.PCG64(seed), random.Random(seed).getstate()

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        numpy, python = mtrand.get_bit_generator(), random.getstate()
        mtrand.set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            yield
        finally:
            self._python = random.getstate()
            mtrand.set_bit_generator(numpy)
            random.setstate(python)

    def _observation_and_info(self, given: Any) -> tuple[Any, dict[str, Any]]:
        states, masks = self._interface.read_observation(given)
        observation: dict[Any, Any] = {}
        for name, leaf in self._interface.state_leaves.items():
            inner = observation
            for key in leaf.path[:-1]:
                inner = inner.setdefault(key, {})
            inner[leaf.path[-1] if leaf.path else None] = states[name]
        all_masks: Mapping[str, Any] = self._unmasked | masks
        return observation.get(None, observation), {"action_mask": all_masks} if all_masks else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._seed_generators(seed)
        with self._own_generators():
            self._latest = self._observation_and_info(self.inner.reset())
        return self._latest

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with self._own_generators():
            states, terminal, reward = read_execution(self.inner.execute(actions=plain(action)))
        try:
            self._latest = self._observation_and_info(states)
        except InputError:
            if terminal != 1:  # Tensorforce ignored the state after termination, so it may be invalid.
                raise
        observation, info = self._latest
        return observation, reward, terminal == 1, terminal == 2, info

    def close(self) -> None:
        getattr(self.inner, "close", lambda: None)()


def legacy_maker(name: str) -> Callable[..., Any] | None:
    """A function that builds the id `name` with the legacy `gym`, if that package is imported and has the id."""
    legacy: Any = sys.modules.get("gym")
    if name not in getattr(getattr(legacy, "envs", None), "registry", ()):
        return None
    return partial(legacy.make, name, disable_env_checker=True)  # The checker fails on NumPy 2.


def as_gymnasium(env: Any, limit: int | None) -> tuple[Any, int | None]:
    """Adapt a legacy `gym` or Tensorforce environment, and return it with its time limit. Others pass unchanged."""
    if is_legacy_gym(env):
        return _from_legacy_gym(env), limit
    if is_tensorforce(env) and not isinstance(env, gym.Env):
        return TensorforceAsGymnasium(env), apply_time_limit(env, limit)
    return env, limit


def _from_legacy_gym(env: Any) -> gym.Env:
    """Wrap it with shimmy. If its `reset` takes no seed, it has the API of gym 0.21."""
    import shimmy.openai_gym_compatibility as shims

    if _accepts(env.unwrapped.reset, "seed"):
        return shims.GymV26CompatibilityV0(env=env)
    if not hasattr(env := env.unwrapped, "seed"):
        env.seed = lambda seed=None: None
    return shims.GymV21CompatibilityV0(env=env)
