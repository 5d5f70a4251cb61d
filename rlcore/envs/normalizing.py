"""Takes wrappers with running statistics out of an environment. Their statistics would be no part of the policy."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rlcore.errors import InputError

_NORMALIZERS = {"NormalizeObservation": "observations", "NormalizeReward": "rewards"}
"""By the name of a class, which the legacy `gym` and copies of Gymnasium's code share."""
_KEEP_UNITS = gym.wrappers.FlattenObservation, gym.wrappers.FrameStackObservation, gym.wrappers.TimeAwareObservation
_DEVIATIONS = 0.5, -0.5, 1.0, -1.0, -0.25, 0.25, -0.75, 0.75
_WAY_OUT = "Remove it. The agent normalises observations and rewards itself, and saves its statistics with the policy."


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and last the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def without_normalizers(env: gym.Env) -> tuple[gym.Env, dict[str, str]]:
    """The environment in its own units, and the wrapper that was left out for `observations` and for `rewards`.

    Clipping that follows such a wrapper goes with it, as the agent's normalisers clip too. The wrappers that were
    given are not changed.
    """
    *wrappers, result = layers(env)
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
    """Raises InputError if the wrapper does anything else to them, as that is meant for normalised values."""
    function: Callable[[Any], Any]
    shape: tuple[int, ...]
    if isinstance(wrapper, gym.RewardWrapper) and "rewards" in removed:
        values, function, shape = "rewards", wrapper.reward, ()
    elif isinstance(wrapper, gym.ObservationWrapper) and "observations" in removed:
        if isinstance(wrapper, _KEEP_UNITS):
            return False
        values, function, shape = "observations", wrapper.observation, wrapper.env.observation_space.shape or ()
    else:
        return False
    if _is_clip(function, shape):
        return True
    raise InputError(
        f"{removed[values]} keeps running statistics that would not be saved with the policy, and it cannot be left "
        f"out for you, as {type(wrapper).__name__} works on its {values}. {_WAY_OUT}"
    )


def _is_clip(function: Callable[[Any], Any], shape: tuple[int, ...]) -> bool:
    given = np.array([-1e9, -0.5, 0.25, 0.5, 1e9])
    try:
        got = np.array([np.broadcast_to(function(np.full(shape, x)[()]), shape) for x in given], float).reshape(5, -1)
    except Exception:
        return False
    return bool(np.allclose(got, np.clip(given[:, None], got[0], got[-1])) and np.allclose(got[1:4].T, given[1:4]))


class _Scripted(gym.Wrapper):
    """Stands in for all that lies inside a wrapper, and answers its steps from a list."""

    answers: list[tuple[Any, float]]
    info: dict[str, Any]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.answers[0][0], dict(self.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return *self.answers.pop(0), False, False, dict(self.info)


def refuse_running_statistics(env: gym.Env) -> None:
    """Raise InputError if a wrapper of the user's own scales by running statistics. The copy is spoiled afterwards."""
    for wrapper in list(layers(env))[:-1]:
        if not type(wrapper).__module__.startswith(("gymnasium.", "shimmy.")):
            try:
                values = _rescaled_by(wrapper)
            except Exception:  # It needs more of the real environment than a script gives it.
                continue
            if values:
                raise InputError(
                    f"The wrapper {type(wrapper).__name__} scales {values} by running statistics. They would not be "
                    f"saved with the policy, and the score would be in no fixed unit. {_WAY_OUT}"
                )


def _rescaled_by(wrapper: gym.Wrapper) -> str | None:
    """The wrapper gets an episode, then one of huge values, then the first again.

    Running statistics show as outputs that have shrunk to nearly nothing, or have moved far away.
    """
    inner = wrapper.env
    scripted = _Scripted(inner)
    observation, scripted.info = inner.reset(seed=0)
    action = copy.deepcopy(wrapper.action_space).sample()

    def script(size: float, shift: float) -> list[tuple[Any, float]]:
        return [(_mapped(observation, partial(np.add, size * x + shift)), size * x + shift) for x in _DEVIATIONS]

    def outputs(size: float = 1, shift: float = 0) -> list[np.ndarray]:
        scripted.answers = script(size, shift)
        wrapper.reset(seed=0)
        return _columns([wrapper.step(action)[:2] for _ in _DEVIATIONS])

    wrapper.env = scripted
    try:
        before = outputs()
        if all(map(np.array_equal, before, _columns(script(1, 0)))):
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


def _mapped(value: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """An observation with its float arrays changed."""
    if isinstance(value, dict):
        return {key: _mapped(part, function) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_mapped(part, function) for part in value)
    return function(value).astype(value.dtype) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value


def _columns(steps: list[Any]) -> list[np.ndarray]:
    """The numbers of the observations' float arrays, and the rewards, with a row for each step."""

    def numbers(observation: Any) -> np.ndarray:
        found = [np.zeros(0)]
        _mapped(observation, lambda x: found.append(x.ravel()) or x)  # type: ignore[func-returns-value]
        return np.concatenate(found)

    return [np.array([numbers(shown) for shown, _ in steps]), np.array([[float(reward)] for _, reward in steps])]
