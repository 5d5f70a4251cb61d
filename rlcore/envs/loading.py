"""Finds and builds the environment that a name, class, factory or instance stands for."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from rlcore.config.run import EnvironmentSettings, WrapperSettings
from rlcore.envs.tensor import TensorEnv
from rlcore.errors import InputError, RlcoreError

Source = str | gym.Env | TensorEnv | Callable[..., Any]
"""What callers may pass as an environment."""

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "ale_py": "atari"}


@dataclass(frozen=True)
class Recipe:
    """How to build copies of an environment. `given` is a class, factory or instance in place of the id."""

    settings: EnvironmentSettings
    given: Any = None

    @property
    def is_instance(self) -> bool:
        """An instance is one copy, and stays open, since it belongs to the caller."""
        return not isinstance(self.given, type) and isinstance(self.given, gym.Env)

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
            maker = getattr(_module(where, settings.path), name, None) if where else None
            if maker is None:
                if name.startswith("ALE/") or "NoFrameskip" in name:
                    importlib.import_module("ale_py")
                return gym.make(name, max_episode_steps=limit, disable_env_checker=True, **kwargs)
        built = not isinstance(maker, type) and isinstance(maker, gym.Env | TensorEnv)
        if built and settings.kwargs:
            raise InputError("environment.kwargs cannot apply to an environment that is already built.")
        env = maker if built else maker(**kwargs)
        if isinstance(env, TensorEnv) and not isinstance(env, gym.Env):
            from rlcore.envs.tensor_adapter import TensorAsGymnasium

            limit = limit or env.max_episode_steps
            env = TensorAsGymnasium(env)
        if not isinstance(env, gym.Env):
            raise InputError(
                f"{settings.id} gave a {type(env).__name__}, which is no gymnasium.Env or tensor environment."
            )
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)


def recipe_for(environment: Source | EnvironmentSettings | Recipe, **settings: Any) -> Recipe:
    """The recipe for whatever a caller passed as an environment."""
    if isinstance(environment, Recipe):
        return environment
    if isinstance(environment, EnvironmentSettings):
        return Recipe(environment)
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
    if not callable(environment) and not isinstance(environment, TensorEnv):
        raise InputError(f"An environment is an id, a class, a factory or an instance, not {environment!r}.")
    return f"<{getattr(environment, '__name__', type(environment).__name__).strip('<>')}>"


def names_code(settings: EnvironmentSettings) -> str | None:
    """The first part of the settings that would import or run more than a registered environment."""
    where, _, name = settings.id.rpartition(":")
    if where and not (where in sys.modules and name in gym.registry and not hasattr(sys.modules[where], name)):
        return settings.id
    return next((w.id for w in settings.wrappers if ":" in w.id or w.id.startswith("Record")), None)


def locate(environment: EnvironmentSettings, folders: Sequence[Path]) -> EnvironmentSettings:
    """The settings with `path` set to the first of `folders` that holds a file or module that they need."""
    if environment.path is not None:
        return environment
    ids = environment.id, *(wrapper.id for wrapper in environment.wrappers)
    names = [name.rpartition(":")[0] for name in ids if ":" in name]
    for folder in folders:
        if any(_lies_in(name, folder.resolve()) for name in names):
            return environment.model_copy(update={"path": str(folder.resolve())})
    return environment


def _lies_in(name: str, folder: Path) -> bool:
    if name.endswith(".py"):
        return not Path(name).is_absolute() and (folder / name).is_file()
    top = name.partition(".")[0]
    local = PathFinder.find_spec(top, [str(folder)]) if top.isidentifier() else None
    if local is None or top == "__main__":
        return False
    found = importlib.util.find_spec(top)
    return found is None or found.origin == local.origin


def _module(name: str, path: str | None) -> ModuleType:
    """Import a module or a file. The user's folder is searched last, so it hides no installed package."""
    folder = Path(path) if path and Path(path).is_dir() else Path.cwd()  # A run may come from another machine.
    file = (folder / name).resolve() if name.endswith(".py") else None
    search = str(file.parent if file else folder)
    if search not in sys.path and (file or _lies_in(name, folder)):
        sys.path.append(search)
    if file is None:
        return importlib.import_module(name)
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    key = f"{file.stem}_{hashlib.sha256(str(file).encode() + file.read_bytes()).hexdigest()[:12]}".replace(".", "_")
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, file)
        assert spec is not None and spec.loader is not None
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]


def _wrapper_class(wrapper: WrapperSettings, path: str | None) -> Callable[..., Any]:
    where, _, name = wrapper.id.rpartition(":")
    found = getattr(_module(where, path) if where else gym.wrappers, name, None)
    if not (inspect.isclass(found) or inspect.isfunction(found)):
        raise InputError(f"There is no wrapper {name!r} in {where or 'gymnasium.wrappers'}.")
    return found


@contextmanager
def _building(name: str) -> Iterator[None]:
    """Whatever stops an environment from being built is bad input. The cause stays attached."""
    try:
        yield
    except RlcoreError:
        raise
    except Exception as error:
        text = str(error).partition(" was raised from the environment creator")[0]
        missing = isinstance(error, ImportError | gym.error.DependencyNotInstalled)
        extra = next((extra for word, extra in _EXTRAS.items() if missing and word in text.lower()), None)
        if extra:
            raise InputError(f"{name} needs rlcore's `{extra}` extra, which is not installed.") from error
        kind = "" if isinstance(error, gym.error.Error) else f"{type(error).__name__}: "
        raise InputError(f"Cannot build {name}: {kind}{text}") from error
