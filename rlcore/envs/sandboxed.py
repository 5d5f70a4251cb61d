"""One copy of an environment, together with the sandbox in which its code runs."""

import logging
import random
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import gymnasium as gym

from rlcore.envs.file_access import recording_files
from rlcore.envs.importing import import_sandboxes, tracking_imports
from rlcore.envs.loading import EnvFactory, folder_hint
from rlcore.envs.sandbox import Sandbox, working_in
from rlcore.envs.source_files import defining_file, read_source
from rlcore.envs.spaces import interface_of
from rlcore.envs.wrappers import without_normalizers, wrapper_chain
from rlcore.errors import InputError, RlcoreError
from rlcore.policy import Interface

T = TypeVar("T")
logger = logging.getLogger("rlcore")

_INSPECTION_SEEDS = 5
"""Under `on_error: restart`, this many seeds are tried before a failing first reset counts as an error."""


class SandboxedEnv:
    """Builds one copy of an environment. `seed` seeds the global random generators for its constructor."""

    def __init__(self, factory: EnvFactory, seed: int = 0, render: bool = False) -> None:
        self.factory, self.folder = factory, str(factory.folders[1])
        self.modules = factory.import_modules()
        imports = [import_sandboxes[module] for module in self.modules.values() if module in import_sandboxes]
        self.sandbox, self.has_stepped = Sandbox(seed, *imports), False
        with recording_files() as self.build_files, tracking_imports():
            self.env: gym.Env = self.call(factory.build, render, self.modules)
        self.normalizers: dict[str, str] = {}
        """The names of the normalising wrappers that were removed, under the keys `observations` and `rewards`."""
        if factory.drops_normalizers:
            try:
                self.env, self.normalizers = without_normalizers(self.env)
            except InputError:
                self.close()
                raise
        self.sandbox.expect_draws(**_global_generators_in_source(self.env))

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call any of the environment's code, in its working folder and its sandbox."""
        with working_in(self.folder):
            return self.sandbox.run_watched(function, *arguments)

    def reset(self, seed: int) -> tuple[Any, Any]:
        """The caller must be in `folder` already. A vector env changes to it once for all of its copies."""
        self.sandbox.seed(seed)
        return self.sandbox.run(reset, self.env, seed)

    @property
    def can_render(self) -> bool:
        return "rgb_array" in (*(self.env.metadata.get("render_modes") or ()), self.env.render_mode)

    @cached_property
    def action_masks(self) -> Callable[[], Any] | None:
        return mask_method(self.env)

    def interface(self) -> Interface:
        """The states, actions and masks. This resets the environment, and validates a tensor environment."""
        if (tensor_env := vars(self.env.unwrapped).get("tensor_env")) is not None:
            from rlcore.envs.tensor_adapter import check_tensor_env

            self.call(check_tensor_env, tensor_env, self.factory.settings.id)
        return self.call(inspect_copy, self.env, self.factory)

    def close(self, warn: bool = False) -> None:
        """Close the environment, unless it is the user's own instance. Errors are ignored, or logged with `warn`."""
        if "env" in vars(self) and not self.factory.is_instance:
            try:
                self.call(self.env.close)
            except Exception as error:
                if warn:
                    logger.warning(f"Closing {self.factory.settings.id} failed: {type(error).__name__}: {error}")
        for name in ("env", "action_masks"):  # An environment without `close` may hold a licence until it is collected.
            vars(self).pop(name, None)


def _global_generators_in_source(env: gym.Env) -> dict[str, bool]:
    """Which global generators the source code refers to. Watching the first calls alone would miss a rare draw."""
    kinds = [type(layer) for layer in wrapper_chain(env)]
    values = [value for kind in kinds for value in getattr(sys.modules.get(kind.__module__), "__dict__", {}).values()]
    files = filter(None, map(defining_file, kinds))
    return {
        "from_numpy": any(read_source(file).uses_numpy_random for file in files),
        "from_python": any(value is random or value is random.random for value in values),
    }


def mask_method(env: gym.Env) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def reset(env: gym.Env, seed: int) -> tuple[Any, Any]:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError("The environment's reset() must return (observation, info), as in Gymnasium.")
    return result


def inspect_copy(env: gym.Env, factory: EnvFactory) -> Interface:
    """The interface of a built environment. It is reset once, to find out where it provides action masks."""
    settings = factory.settings
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            raise InputError(f"{settings.id} has no {space} that is a Gymnasium space.")
    for seed in range(_INSPECTION_SEEDS):
        try:
            observation, info = reset(env, seed)
            break
        except RlcoreError:
            raise
        except Exception as error:
            if settings.on_error != "restart" or seed == _INSPECTION_SEEDS - 1:
                problem = f"{type(error).__name__}: {error}{folder_hint(error, factory.folders[1])}"
                raise InputError(f"{settings.id} failed in reset(seed={seed}): {problem}") from error
    method = mask_method(env)
    places = {"observation": observation, "info": info, "method": method and method()}
    interface = interface_of(env.observation_space, env.action_space, places, settings.action_range)
    interface.read_states(observation)
    interface.read_masks(places)
    return interface
