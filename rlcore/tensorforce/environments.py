"""Tensorforce's `Environment`: the base class, `create`, and an adapter for Gymnasium environments."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlcore.config.run import EnvironmentSettings
from rlcore.envs import EnvFactory
from rlcore.envs.adapters import apply_time_limit, is_tensorforce, read_execution, require_current_interface
from rlcore.envs.arguments import agent_actions
from rlcore.envs.importing import import_code
from rlcore.envs.loading import factory_for
from rlcore.envs.sandboxed import inspect_copy, mask_method
from rlcore.envs.spec_dicts import spec_dict
from rlcore.errors import InputError
from rlcore.policy import NUMPY
from rlcore.policy.interface import flattened
from rlcore.policy.specs import Specs, spread
from rlcore.tensorforce.keys import is_json_path, read_json


class Environment:
    """The base class of a Tensorforce environment. Define `states`, `actions`, `reset` and `execute`."""

    def states(self) -> Any:
        raise NotImplementedError

    def actions(self) -> Any:
        raise NotImplementedError

    def max_episode_timesteps(self) -> int | None:
        return None

    def reset(self) -> Any:
        """Start an episode, and return its first states."""
        raise NotImplementedError

    def execute(self, actions: Any) -> tuple[Any, Any, Any]:
        """Take a step, and return `(next states, terminal, reward)`. `terminal` is 1 if terminated, 2 if truncated."""
        raise NotImplementedError

    def close(self) -> None:
        """Free what the environment holds."""

    @staticmethod
    def create(environment: Any = None, max_episode_timesteps: int | None = None, **kwargs: Any) -> "Environment":
        """From a class, an instance, an import path, a dict, a JSON file or a Gymnasium id."""
        if kwargs.get("remote") not in (None, "multiprocessing"):
            raise InputError("Environments over sockets are not supported. Call act and observe where they run.")
        kwargs = {key: value for key, value in kwargs.items() if key not in ("remote", "blocking")}
        environment = read_json(environment) if is_json_path(environment) else environment
        if isinstance(environment, Mapping):
            given = {**environment, **kwargs}
            limit = given.pop("max_episode_timesteps", None)
            source = given.pop("environment", None) or given.pop("type", "gym")
            return Environment.create(source, max_episode_timesteps or limit, **given)
        if isinstance(environment, EnvironmentWrapper) and not kwargs:
            if max_episode_timesteps in (None, environment.max_episode_timesteps()):
                return environment
            environment = environment.unwrapped
        return EnvironmentWrapper(_build(environment, max_episode_timesteps, kwargs), max_episode_timesteps)


def _build(source: Any, limit: int | None, kwargs: dict[str, Any]) -> Any:
    if source in ("gym", "openai_gym", "default", None):
        if "level" not in kwargs:
            raise InputError("Give an environment, or for Gymnasium its id as level=.")
        return OpenAIGym(max_episode_timesteps=limit, **kwargs)
    source = _import_class(source) if isinstance(source, str) else source
    if not is_tensorforce(source):
        return OpenAIGym(source, max_episode_timesteps=limit, **kwargs)
    if kwargs and not isinstance(source, type):
        raise InputError(f"The arguments {list(kwargs)} cannot apply to an environment that is already built.")
    return source(**kwargs) if isinstance(source, type) else source


def _import_class(name: str) -> Any:
    """Import `module.Class`, `module:Class` or `file.py:Class`. Any other name is returned, as a Gymnasium id."""
    where, _, last = name.rpartition(":" if ":" in name else ".")
    if not where or not last.isidentifier():
        return name
    try:
        return getattr(import_code(where, None), last, name)
    except ImportError as error:
        raise InputError(f"Cannot import the environment {name}: {error}.") from error


class EnvironmentWrapper(Environment):
    """Truncates episodes at the time limit. Other attributes are read from, and set on, the wrapped environment."""

    unwrapped: Any
    _episode: dict[str, Any]

    def __init__(self, environment: Any, limit: int | None) -> None:
        require_current_interface(environment)
        if limit is not None and (not isinstance(limit, int | np.integer) or limit < 1):
            raise InputError(f"max_episode_timesteps must be a whole number above 0, not {limit!r}.")
        vars(self).update(
            unwrapped=environment, _episode={"limit": apply_time_limit(environment, limit), "steps": None}
        )

    def __getattr__(self, name: str) -> Any:
        if name == "unwrapped":  # It is not set yet while `copy` or `pickle` builds the object.
            raise AttributeError(name)
        if name == "environment":  # `OpenAIGym` has an attribute of this name itself.
            return getattr(self.unwrapped, name, self.unwrapped)
        return getattr(self.unwrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.unwrapped, name, value)

    def states(self) -> Any:
        return self.unwrapped.states()

    def actions(self) -> Any:
        return self.unwrapped.actions()

    def max_episode_timesteps(self) -> int | None:
        return self._episode["limit"]

    def reset(self) -> Any:
        self._episode["steps"] = 0
        return self.unwrapped.reset()

    def execute(self, actions: Any) -> tuple[Any, int, Any]:
        episode = self._episode
        if episode["steps"] is None:
            raise InputError("Call reset() before execute(), at the start and after each episode's end.")
        states, terminal, reward = read_execution(self.unwrapped.execute(actions=actions))
        episode["steps"] += 1
        terminal = terminal or 2 * (episode["steps"] == episode["limit"])
        if terminal:
            episode["steps"] = None
        return states, terminal, reward.item() if isinstance(reward, np.ndarray) and reward.size == 1 else reward

    def close(self) -> None:
        getattr(self.unwrapped, "close", lambda: None)()


def specs_of(specs: Specs, plain: str) -> dict[str, Any]:
    """Tensorforce's spec dicts by name, or a single spec dict if the only name is `plain`."""
    described = {name: spec_dict(spec) for name, spec in specs.items()}
    return described[plain] if list(described) == [plain] else described


class OpenAIGym(Environment):
    """A Gymnasium or legacy `gym` environment, with Tensorforce's interface. `seed` makes its episodes repeat."""

    def __init__(
        self,
        level: Any,
        visualize: bool = False,
        import_modules: str | Sequence[str] = (),
        min_value: float | None = None,
        max_value: float | None = None,
        terminal_reward: float = 0.0,
        max_episode_timesteps: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        for module in [import_modules] if isinstance(import_modules, str) else import_modules or ():
            importlib.import_module(module)
        given = factory_for(level)
        arguments = kwargs | ({"render_mode": "human"} if visualize else {})
        settings = EnvironmentSettings.model_construct(
            id=given.settings.id, kwargs=arguments, max_episode_steps=max_episode_timesteps
        )
        factory = EnvFactory(settings, given.given)
        self.level, self.environment = level, factory.build()
        self._interface, self._mask_method = inspect_copy(self.environment, factory), mask_method(self.environment)
        self._seed: int | None = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        self._bounds, self._terminal_reward = {"min_value": min_value, "max_value": max_value}, terminal_reward
        self._limit = max_episode_timesteps or _own_limit(self.environment)

    def states(self) -> Any:
        specs = {name: spec_dict(spec) for name, spec in self._interface.states.items()}
        for spec in (spec for spec in specs.values() if spec["type"] == "float"):
            for key, bound in self._bounds.items():
                if bound is not None:  # It applies only to elements for which the space has no bound.
                    spec[key] = np.where(np.isfinite(spec.get(key, np.inf)), spec.get(key, 0), bound).tolist()
        return specs["state"] if list(specs) == ["state"] else specs

    def actions(self) -> Any:
        return specs_of(self._interface.actions, "action")

    def max_episode_timesteps(self) -> int | None:
        return self._limit

    def _states_and_masks(self, observation: Any, info: Any) -> Any:
        interface = self._interface
        places = {"observation": observation, "info": info, "method": self._mask_method and self._mask_method()}
        uneven = {name: spec.possible for name, spec in interface.actions.items() if isinstance(spec.num_values, tuple)}
        masks = {f"{name}_mask": mask for name, mask in (uneven | interface.read_masks(places)).items()}
        states = interface.read_states(observation) | masks
        return states["state"] if list(states) == ["state"] else states

    def reset(self) -> Any:
        seed, self._seed = self._seed, None
        return self._states_and_masks(*self.environment.reset(seed=seed))

    def execute(self, actions: Any) -> tuple[Any, int, float]:
        interface, given = self._interface, flattened(actions) if isinstance(actions, Mapping) else {"action": actions}
        values = {}
        for name, spec in interface.actions.items():
            value = np.asarray(given.get(name, np.nan))
            if start := interface.action_leaves[name].start:
                value = value + spread(start, spec.shape, "int64")
            values[name] = agent_actions(interface, name, value, (1,))
        action = interface.action_at(interface.to_environment(NUMPY, values), 0)
        observation, reward, terminated, truncated, info = self.environment.step(action)
        reward = float(reward) + (self._terminal_reward if terminated else 0.0)
        return self._states_and_masks(observation, info), 1 if terminated else 2 * bool(truncated), reward

    def close(self) -> None:
        self.environment.close()


def _own_limit(env: gym.Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
