"""Builds an environment from an id, a class, a function or an instance."""

import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from rlcore.config import Settings, resolve
from rlcore.config.run import EnvironmentSettings, WrapperSettings
from rlcore.envs.adapters import as_gymnasium, is_legacy_gym, is_tensorforce, legacy_maker
from rlcore.envs.behavior import Behavior
from rlcore.envs.folders import code_names, working_folder
from rlcore.envs.importing import import_in_sandbox, project_folder
from rlcore.envs.tensor import TENSOR_ENV_MEMBERS, TensorEnv
from rlcore.errors import InputError, RlcoreError
from rlcore.secrets.store import resolved

Source = str | gym.Env | TensorEnv | Callable[..., Any]
"""What callers may pass as an environment."""

_EXTRAS = {"Box2D": "box2d", "mujoco": "mujoco", "ale_py": "atari", "gym": "gym", "shimmy": "gym"}


@dataclass(frozen=True)
class EnvFactory:
    """Builds copies of an environment. `given` is a class, function or instance that was passed in place of an id."""

    settings: EnvironmentSettings
    given: Any = None
    reductions: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The `reduce` of each declared metric."""
    behavior: Behavior = field(default_factory=Behavior)
    costs: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    """Those of the declared metrics whose growth each step reports."""
    drops_normalizers: bool = False
    """Whether to remove Gymnasium's normalising wrappers. They stay when the user's own loop does the stepping."""

    @cached_property
    def folders(self) -> tuple[Path, Path]:
        """The project folder and the working folder. They are cached, as the current folder may change later."""
        folder = Path.cwd() if self.is_instance else working_folder(self.settings, self.given)
        return project_folder(self.settings.path), folder

    def with_behavior(self, behavior: Behavior) -> "EnvFactory":
        found = replace(self, behavior=behavior)
        vars(found)["folders"] = self.folders  # `replace` drops the cached value.
        return found

    @property
    def is_instance(self) -> bool:
        """Whether the caller passed a built environment with state of its own. rlcore neither copies nor closes it."""
        return _is_built(self.given) and (isinstance(self.given, gym.Env) or not isinstance(self.given, TensorEnv))

    def import_modules(self) -> dict[str, ModuleType]:
        """Import the modules of the environment and its wrappers."""
        with _explaining_errors(self.settings.id, self.folders[1]):
            return {name: import_in_sandbox(name, *self.folders) for name in code_names(self.settings) if name}

    def build(self, render: bool = False, modules: Mapping[str, ModuleType] | None = None) -> gym.Env:
        """The environment with its time limit and wrappers. `render` asks for the render mode `rgb_array`."""
        settings, modules = self.settings, self.import_modules() if modules is None else modules
        with _explaining_errors(settings.id, self.folders[1]):
            env = self._build_base_env({"render_mode": "rgb_array"} if render else {}, modules)
        for index, wrapper in enumerate(settings.wrappers):
            with _explaining_errors(wrapper.id, self.folders[1]):
                kwargs = resolved(wrapper.kwargs, f"environment.wrappers[{index}].kwargs")
                env = _wrapper_class(wrapper, modules)(env, **kwargs)
        return env

    def _build_base_env(self, extra: dict[str, Any], modules: Mapping[str, ModuleType]) -> gym.Env:
        settings, maker = self.settings, self.given
        kwargs, limit = resolved(settings.kwargs, "environment.kwargs") | extra, settings.max_episode_steps
        if maker is None:
            where, _, name = settings.id.rpartition(":")
            if settings.id.startswith("<"):
                raise InputError(f"This was trained on {settings.id}, which has no name. Give one as environment.id.")
            if name.endswith(".py") or not name:
                file = settings.id.removesuffix(":")
                raise InputError(f"{file} names no environment. Add its class or id, as in {file}:MyEnvironment.")
            module = modules[where] if where else None
            maker = getattr(module, name, None) if module else None
            legacy = legacy_maker(name) if where == "gym" or name not in gym.registry else None
            if maker is None and module and legacy:
                maker, limit = partial(legacy, max_episode_steps=limit), None
            if maker is None:
                if name.startswith("ALE/") or "NoFrameskip" in name:
                    ale = importlib.import_module("ale_py")
                    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # It would print a banner.
                if module and name.isidentifier() and all(spec.name != name for spec in gym.registry.values()):
                    hint = _did_you_mean(name, dir(module))
                    raise InputError(f"{where} has no class {name!r} and registers no such id.{hint}")
                return gym.make(name, max_episode_steps=limit, disable_env_checker=True, **kwargs)
        built = _is_built(maker)
        if built and settings.kwargs:
            raise InputError("environment.kwargs cannot apply to an environment that is already built.")
        env, limit = as_gymnasium(maker if built else maker(**kwargs), limit)
        if isinstance(env, TensorEnv) and not isinstance(env, gym.Env):
            from rlcore.envs.tensor_adapter import TensorAsGymnasium

            limit = limit or env.max_episode_steps
            env = TensorAsGymnasium(env)
        if not isinstance(env, gym.Env):
            lacks = [member for member in TENSOR_ENV_MEMBERS if not hasattr(env, member)]
            raise InputError(
                f"{settings.id} gave a {type(env).__name__}, which is no gymnasium.Env or tensor environment."
                + (f" A tensor environment also needs {', '.join(lacks)}." if hasattr(env, "observe") else "")
            )
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)


def _is_built(given: Any) -> bool:
    kinds = isinstance(given, gym.Env | TensorEnv), is_tensorforce(given), is_legacy_gym(given)
    return not isinstance(given, type) and any(kinds)


def factory_for(
    environment: Source | Mapping[str, Any] | EnvironmentSettings | EnvFactory, **settings: Any
) -> EnvFactory:
    """The factory for whatever a caller passed as an environment."""
    if isinstance(environment, EnvFactory):
        return environment
    if isinstance(environment, EnvironmentSettings):
        return EnvFactory(environment)
    if isinstance(environment, Mapping):
        return EnvFactory(resolve(Settings, {"environment": environment}).environment)
    given = None if isinstance(environment, str) else environment
    return EnvFactory(EnvironmentSettings(id=source_name(environment), **settings), given)


def source_name(environment: Source) -> str:
    """The id to store for an environment. An object gets `<Name>`, from which no later process can build it."""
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


def untrusted_id(settings: EnvironmentSettings) -> str | None:
    """The first id in the settings that would run arbitrary code or write files, and so needs the user's trust."""
    where, _, name = settings.id.rpartition(":")
    if where and not (where in sys.modules and name in gym.registry and not hasattr(sys.modules[where], name)):
        return settings.id
    return next((w.id for w in settings.wrappers if ":" in w.id or w.id.startswith("Record")), None)


def _wrapper_class(wrapper: WrapperSettings, modules: Mapping[str, ModuleType]) -> Callable[..., Any]:
    where, _, name = wrapper.id.rpartition(":")
    module = modules[where] if where else gym.wrappers
    found = getattr(module, name, None)
    if not (inspect.isclass(found) or inspect.isfunction(found)):
        hint = _did_you_mean(name, dir(module))
        raise InputError(f"There is no wrapper {name!r} in {where or 'gymnasium.wrappers'}.{hint}")
    return found


def _did_you_mean(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, [other for other in names if other != name], 1)
    return f" Did you mean {close[0]}?" if close else ""


def _missing_extra(error: BaseException) -> str | None:
    """The rlcore extra that provides the package that failed to import, if there is one."""
    cause = error.__cause__ if isinstance(error, gym.error.DependencyNotInstalled) else error
    return _EXTRAS.get((cause.name or "").partition(".")[0]) if isinstance(cause, ModuleNotFoundError) else None


@contextmanager
def _explaining_errors(name: str, folder: Path) -> Iterator[None]:
    """Turn any error in building an environment into an `InputError` that has it as its cause."""
    try:
        yield
    except RlcoreError:
        raise
    except (Exception, SystemExit) as error:
        text = str(error).partition(" was raised from the environment creator")[0]
        if extra := _missing_extra(error):
            raise InputError(f"{name} needs rlcore's `{extra}` extra, which is not installed.") from error
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorforce":
            raise InputError(f"{name} imports tensorforce. Import from rlcore.tensorforce instead.") from error
        kind = "" if isinstance(error, gym.error.Error) else f"{type(error).__name__}: "
        raise InputError(f"Cannot build {name}: {kind}{text}{folder_hint(error, folder)}") from error


def folder_hint(error: BaseException, folder: Path) -> str:
    """Text to append to an error message if a relative path was not found."""
    if not isinstance(error, FileNotFoundError) or Path(str(error.filename)).is_absolute():
        return ""
    return f". Its relative paths start in {folder}, which environment.working_folder can change"
