"""Removes or refuses wrappers that normalise by running statistics, which would not be saved with the policy."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rlcore.errors import InputError

_NORMALIZERS = {"NormalizeObservation": "observations", "NormalizeReward": "rewards"}
"""Matched by class name, so that the legacy `gym`'s wrappers and pasted copies of Gymnasium's are found too."""
_RESHAPING = gym.wrappers.FlattenObservation, gym.wrappers.FrameStackObservation, gym.wrappers.TimeAwareObservation
_TEST_VALUES = 0.5, -0.5, 1.0, -1.0, -0.25, 0.25, -0.75, 0.75
_ADVICE = "Remove it. The agent normalises observations and rewards itself, and saves its statistics with the policy."


def wrapper_chain(env: Any) -> Iterator[Any]:
    """The wrappers from the outermost to the innermost, and then the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from wrapper_chain(env.env)


def without_normalizers(env: gym.Env) -> tuple[gym.Env, dict[str, str]]:
    """The environment without normalising wrappers, and their names under the keys `observations` and `rewards`.

    A wrapper that clips the normalised values is removed too, since the agent's own normalisers clip. The other
    wrappers are copied where necessary, so `env` is not modified.
    """
    *wrappers, result = wrapper_chain(env)
    removed: dict[str, str] = {}
    for wrapper in reversed(wrappers):
        if normalized := _normalized_by(wrapper):
            removed[normalized] = type(wrapper).__name__
        elif not (removed and _clips_normalized_values(wrapper, removed)):
            if removed:
                wrapper = copy.copy(wrapper)
                wrapper.env = result
            result = wrapper
    return result, removed


def _normalized_by(wrapper: gym.Wrapper) -> str | None:
    is_frozen = vars(wrapper).get("_update_running_mean") is False
    names = [] if is_frozen else [kind.__name__ for kind in type(wrapper).__mro__]
    return next((_NORMALIZERS[name] for name in names if name in _NORMALIZERS), None)


def _clips_normalized_values(wrapper: gym.Wrapper, removed: dict[str, str]) -> bool:
    """Whether a wrapper clips a removed normaliser's output. Raises InputError if it transforms that otherwise."""
    function: Callable[[Any], Any]
    shape: tuple[int, ...]
    if isinstance(wrapper, gym.RewardWrapper) and "rewards" in removed:
        values, function, shape = "rewards", wrapper.reward, ()
    elif isinstance(wrapper, gym.ObservationWrapper) and "observations" in removed:
        if isinstance(wrapper, _RESHAPING):
            return False
        values, function, shape = "observations", wrapper.observation, wrapper.env.observation_space.shape or ()
    else:
        return False
    if _is_clip(function, shape):
        return True
    raise InputError(
        f"{removed[values]} keeps running statistics that would not be saved with the policy, and it cannot be left "
        f"out for you, as {type(wrapper).__name__} works on its {values}. {_ADVICE}"
    )


def _is_clip(function: Callable[[Any], Any], shape: tuple[int, ...]) -> bool:
    given = np.array([-1e9, -0.5, 0.25, 0.5, 1e9])
    try:
        got = np.array([np.broadcast_to(function(np.full(shape, x)[()]), shape) for x in given], float).reshape(5, -1)
    except Exception:
        return False
    return bool(np.allclose(got, np.clip(given[:, None], got[0], got[-1])) and np.allclose(got[1:4].T, given[1:4]))


class _ScriptedEnv(gym.Wrapper):
    """Replaces the environment inside a wrapper under test, and returns observations and rewards from a list."""

    results: list[tuple[Any, float]]
    info: dict[str, Any]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.results[0][0], dict(self.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return *self.results.pop(0), False, False, dict(self.info)


def refuse_running_statistics(env: gym.Env) -> None:
    """Raise InputError if one of the user's wrappers scales by running statistics. `env` is unusable afterwards."""
    for wrapper in list(wrapper_chain(env))[:-1]:
        if not type(wrapper).__module__.startswith(("gymnasium.", "shimmy.")):
            try:
                values = _rescaled_by(wrapper)
            except Exception:  # The wrapper cannot run on a scripted environment, so it goes unchecked.
                continue
            if values:
                raise InputError(
                    f"The wrapper {type(wrapper).__name__} scales {values} by running statistics. They would not be "
                    f"saved with the policy, and the score would be in no fixed unit. {_ADVICE}"
                )


def _rescaled_by(wrapper: gym.Wrapper) -> str | None:
    """Which of `observations` and `rewards` a wrapper scales by running statistics, if any.

    It is fed an ordinary episode, then one of huge values, and then the first again. With running statistics, the
    outputs of the third episode are far smaller than those of the first, or far away from them.
    """
    inner = wrapper.env
    scripted = _ScriptedEnv(inner)
    observation, scripted.info = inner.reset(seed=0)
    action = copy.deepcopy(wrapper.action_space).sample()

    def script(size: float, shift: float) -> list[tuple[Any, float]]:
        return [(_map_floats(observation, partial(np.add, size * x + shift)), size * x + shift) for x in _TEST_VALUES]

    def outputs(size: float = 1, shift: float = 0) -> list[np.ndarray]:
        scripted.results = script(size, shift)
        wrapper.reset(seed=0)
        return _as_arrays([wrapper.step(action)[:2] for _ in _TEST_VALUES])

    wrapper.env = scripted
    try:
        before = outputs()
        if all(map(np.array_equal, before, _as_arrays(script(1, 0)))):
            return None
        outputs(size=1e6, shift=1e4)
        after = outputs()
    finally:
        wrapper.env = inner
    for values, old, new in zip(("observations", "rewards"), before, after, strict=True):
        spread = old.std(0)
        shrunk, moved = (new.std(0) < spread / 100) & new.any(0), abs(new - old).mean(0) > 300 * spread
        if ((spread > 0) & (shrunk | moved)).any():
            return values
    return None


def _map_floats(value: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply `function` to each float array in a nested observation."""
    if isinstance(value, dict):
        return {key: _map_floats(part, function) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_map_floats(part, function) for part in value)
    return function(value).astype(value.dtype) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value


def _as_arrays(steps: list[Any]) -> list[np.ndarray]:
    """The float values of the observations, and the rewards, as two arrays with a row for each step."""

    def numbers(observation: Any) -> np.ndarray:
        found = [np.zeros(0)]
        _map_floats(observation, lambda x: found.append(x.ravel()) or x)  # type: ignore[func-returns-value]
        return np.concatenate(found)

    return [np.array([numbers(obs) for obs, _ in steps]), np.array([[float(reward)] for _, reward in steps])]
