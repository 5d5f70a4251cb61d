"""Finds and builds the environment that a name, class, factory or instance stands for."""

import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlcore.config import Settings, resolve
from rlcore.config.run import EnvironmentSettings, WrapperSettings
from rlcore.envs.foreign import (
    TensorforceAsGymnasium,
    from_legacy_gym,
    is_legacy_gym,
    is_tensorforce,
    legacy_gym_knows,
    make_legacy,
    tell_limit,
)
from rlcore.envs.importing import import_code, lies_in
from rlcore.envs.tensor import MEMBERS, TensorEnv
from rlcore.errors import InputError, RlcoreError

Source = str | gym.Env | TensorEnv | Callable[..., Any]
"""What callers may pass as an environment."""

_EXTRAS = {"Box2D": "box2d", "mujoco": "mujoco", "ale_py": "atari", "gym": "gym", "shimmy": "gym"}


@dataclass(frozen=True)
class Recipe:
    """How to build copies of an environment. `given` is a class, factory or instance in place of the id."""

    settings: EnvironmentSettings
    given: Any = None

    @property
    def is_instance(self) -> bool:
        """An instance is one copy, and stays open, since it belongs to the caller."""
        return _is_built(self.given) and (isinstance(self.given, gym.Env) or not isinstance(self.given, TensorEnv))

    def build(self, render: bool = False) -> gym.Env:
        """A copy with its time limit and wrappers. With `render`, it draws `rgb_array` frames if it can."""
        settings = self.settings
        with _building(settings.id):
            env = self._core({"render_mode": "rgb_array"} if render else {})
        for wrapper in settings.wrappers:
            with _building(wrapper.id):
                env = _wrapper_class(wrapper, settings.path)(env, **wrapper.kwargs)
        return env

    def _core(self, extra: dict[str, Any]) -> gym.Env:
        settings, maker = self.settings, self.given
        kwargs, limit = {**settings.kwargs, **extra}, settings.max_episode_steps
        if maker is None:
            where, _, name = settings.id.rpartition(":")
            if settings.id.startswith("<"):
                raise InputError(f"This was trained on {settings.id}, which has no name. Give one as environment.id.")
            if name.endswith(".py") or not name:
                file = settings.id.removesuffix(":")
                raise InputError(f"{file} names no environment. Add its class or id, as in {file}:MyEnvironment.")
            module = import_code(where, settings.path) if where else None
            maker = getattr(module, name, None) if module else None
            if maker is None and module and legacy_gym_knows(name) and (where == "gym" or name not in gym.registry):
                maker, limit = partial(make_legacy, name, max_episode_steps=limit), None
            if maker is None:
                if name.startswith("ALE/") or "NoFrameskip" in name:
                    ale = importlib.import_module("ale_py")
                    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or it prints a banner
                if module and name.isidentifier() and all(spec.name != name for spec in gym.registry.values()):
                    hint = _nearest(name, dir(module))
                    raise InputError(f"{where} has no class {name!r} and registers no such id.{hint}")
                return gym.make(name, max_episode_steps=limit, disable_env_checker=True, **kwargs)
        built = _is_built(maker)
        if built and settings.kwargs:
            raise InputError("environment.kwargs cannot apply to an environment that is already built.")
        env = maker if built else maker(**kwargs)
        if is_legacy_gym(env):
            env = from_legacy_gym(env)
        elif is_tensorforce(env) and not isinstance(env, gym.Env):
            env = TensorforceAsGymnasium(env)
            limit = tell_limit(env.inner, limit)
        elif isinstance(env, TensorEnv) and not isinstance(env, gym.Env):
            from rlcore.envs.tensor_adapter import TensorAsGymnasium

            limit = limit or env.max_episode_steps
            env = TensorAsGymnasium(env)
        if not isinstance(env, gym.Env):
            lacks = [member for member in MEMBERS if not hasattr(env, member)]
            raise InputError(
                f"{settings.id} gave a {type(env).__name__}, which is no gymnasium.Env or tensor environment."
                + (f" A tensor environment also needs {', '.join(lacks)}." if hasattr(env, "observe") else "")
            )
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)


def _is_built(given: Any) -> bool:
    kinds = isinstance(given, gym.Env | TensorEnv), is_tensorforce(given), is_legacy_gym(given)
    return not isinstance(given, type) and any(kinds)


def recipe_for(environment: Source | Mapping[str, Any] | EnvironmentSettings | Recipe, **settings: Any) -> Recipe:
    """The recipe for whatever a caller passed as an environment."""
    if isinstance(environment, Recipe):
        return environment
    if isinstance(environment, EnvironmentSettings):
        return Recipe(environment)
    if isinstance(environment, Mapping):
        return Recipe(resolve(Settings, {"environment": environment}).environment)
    given = None if isinstance(environment, str) else environment
    return Recipe(EnvironmentSettings(id=source_name(environment), **settings), given)


def source_name(environment: Source) -> str:
    """The id of a name. Anything else gets a name in angle brackets, which no later process can build."""
    if isinstance(environment, str):
        if not environment:
            raise InputError("The environment's name is empty.")
        return environment
    if isinstance(environment, gym.Env):
        spec = environment.unwrapped.spec
        return f"<{spec.id if spec else type(environment.unwrapped).__name__}>"
    if not callable(environment) and not _is_built(environment):
        raise InputError(f"An environment is an id, a class, a factory or an instance, not {environment!r}.")
    return f"<{getattr(environment, '__name__', type(environment).__name__).strip('<>')}>"


def names_code(settings: EnvironmentSettings) -> str | None:
    """The first part of the settings that would import or run more than a registered environment."""
    where, _, name = settings.id.rpartition(":")
    if where and not (where in sys.modules and name in gym.registry and not hasattr(sys.modules[where], name)):
        return settings.id
    return next((w.id for w in settings.wrappers if ":" in w.id or w.id.startswith("Record")), None)


def locate(environment: EnvironmentSettings, folders: Sequence[Path], also: Sequence[str] = ()) -> EnvironmentSettings:
    """The settings with `path` set to the first of `folders` that holds a file or module that they need.

    `also` holds any further `module:name` of the run.
    """
    if environment.path is not None:
        return environment
    ids = environment.id, *also, *(wrapper.id for wrapper in environment.wrappers)
    names = [name.rpartition(":")[0] for name in ids if ":" in name]
    for folder in folders:
        if any(lies_in(name, folder.resolve()) for name in names):
            return environment.model_copy(update={"path": str(folder.resolve())})
    return environment


def _wrapper_class(wrapper: WrapperSettings, path: str | None) -> Callable[..., Any]:
    where, _, name = wrapper.id.rpartition(":")
    module = import_code(where, path) if where else gym.wrappers
    found = getattr(module, name, None)
    if not (inspect.isclass(found) or inspect.isfunction(found)):
        hint = _nearest(name, dir(module))
        raise InputError(f"There is no wrapper {name!r} in {where or 'gymnasium.wrappers'}.{hint}")
    return found


def _nearest(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, [other for other in names if other != name], 1)
    return f" Did you mean {close[0]}?" if close else ""


def _missing_extra(error: Exception) -> str | None:
    """The extra whose package could not be imported. Gymnasium raises its own error from the failed import."""
    cause = error.__cause__ if isinstance(error, gym.error.DependencyNotInstalled) else error
    return _EXTRAS.get((cause.name or "").partition(".")[0]) if isinstance(cause, ModuleNotFoundError) else None


@contextmanager
def _building(name: str) -> Iterator[None]:
    """Whatever stops an environment from being built is bad input. The cause stays attached."""
    try:
        yield
    except RlcoreError:
        raise
    except Exception as error:
        text = str(error).partition(" was raised from the environment creator")[0]
        if extra := _missing_extra(error):
            raise InputError(f"{name} needs rlcore's `{extra}` extra, which is not installed.") from error
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorforce":
            raise InputError(f"{name} imports tensorforce. Import from rlcore.tensorforce instead.") from error
        kind = "" if isinstance(error, gym.error.Error) else f"{type(error).__name__}: "
        raise InputError(f"Cannot build {name}: {kind}{text}") from error
