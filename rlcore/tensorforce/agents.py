"""Tensorforce's `Agent`, as a thin layer over `rlcore.Agent`."""

import copy
import json
import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import rlcore
from rlcore import seeds, traces
from rlcore.envs.arguments import length
from rlcore.envs.spec_dicts import interface_of_specs
from rlcore.errors import InputError
from rlcore.policy import Folder
from rlcore.policy.interface import flattened
from rlcore.tensorforce import saving
from rlcore.tensorforce.conversion import SCRIPT_KEYS, convert, read_config, recorder_section
from rlcore.tensorforce.environments import Environment, specs_of
from rlcore.training.checkpoint import require_fit

logger = logging.getLogger("rlcore")

_QUERIES = {"entropy_regularization": "entropy_weight", "likelihood_ratio_clipping": "clip_range"}


def _specs(environment: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """The config, with the environment's states and actions, and with its time limit unless the config has one."""
    if environment is None:
        if config.get("states") is None or config.get("actions") is None:
            raise InputError("Give environment=, or states= and actions=.")
        return dict(config)
    built = Environment.create(environment)
    known = {"states": built.states(), "actions": built.actions()}
    known["max_episode_timesteps"] = config.get("max_episode_timesteps") or built.max_episode_timesteps()
    if isinstance(environment, str | Mapping | type):
        built.close()
    return {**config, **known}


def _as_json(value: Any) -> str:
    return json.dumps(
        value, sort_keys=True, default=lambda x: x.tolist() if isinstance(x, np.ndarray | np.generic) else str(x)
    )


class Agent:
    """Make one with `create` or `load`. `core` is the `rlcore.Agent` that does the work."""

    def __init__(self, core: "rlcore.Agent", saver: Any = None) -> None:
        self.core, self._saver = core, saving.Saver(saver, core) if saver else None
        self.spec: dict[str, Any] = json.loads(core.notes["config"])
        self._is_v05 = core.notes["version"] == "0.5"

    @staticmethod
    def create(agent: Any = "tensorforce", environment: Any = None, **kwargs: Any) -> Any:
        """Create an agent from a name with keywords, a dict or a JSON file. A function gives a `RecordingAgent`."""
        if isinstance(agent, Agent | RecordingAgent):
            return agent
        if callable(agent):
            return RecordingAgent(agent, _specs(environment, kwargs))
        version = kwargs.pop("tensorforce_version", None)
        config = _specs(environment, read_config(agent, **kwargs))
        conversion = convert(config, version)
        if conversion.unknown:
            raise InputError(f"The {config['agent']} agent has no {', '.join(conversion.unknown)}.")
        # `convert` drops a recorder with an absolute path, as a file may come from another machine. Keep a script's.
        in_script = agent if isinstance(agent, dict) else {}
        recorder = recorder_section(kwargs.get("recorder") or in_script.get("recorder"))
        for key, notice in conversion.notices.items():
            if key not in SCRIPT_KEYS and not (key == "recorder" and recorder):
                logger.warning(f"{key}: {notice}.")
        training = {"seed": int(np.random.default_rng().integers(2**31))} | conversion.sections.get("training", {})
        training |= {"recorder": recorder} if recorder else {}
        core = rlcore.Agent.create(
            conversion.sections["agent"],
            states=config["states"],
            actions=config["actions"],
            settings={"preset": False, "training": training},
        )
        core.notes = {"config": _as_json(config), "version": conversion.version}
        core.updates_itself = conversion.updates_itself
        return Agent(core, config.get("saver"))

    @staticmethod
    def load(
        directory: Folder | None = None,
        filename: str | None = None,
        format: str | None = None,
        environment: Any = None,
        **kwargs: Any,
    ) -> "Agent":
        """Load what `save` or a saver wrote. If keywords change the config, only the learned weights are kept."""
        folder = saving.find(Path(directory or "."), filename)
        saver, recorder = kwargs.pop("saver", None), kwargs.pop("recorder", None)
        version = kwargs.pop("tensorforce_version", None)
        core = rlcore.Agent.load(folder, recorder=recorder_section(recorder))
        if "config" not in core.notes:
            raise InputError(f"{folder} was saved by rlcore.Agent. Load it with rlcore.Agent.load.")
        saved = json.loads(core.notes["config"])
        if environment is not None:
            specs = _specs(environment, {})
            require_fit(folder, core.interface, interface_of_specs(specs["states"], specs["actions"]))
        config = read_config(kwargs.pop("agent", saved["agent"]), **kwargs)
        is_same = all(_as_json(value) == _as_json(saved.get(key)) for key, value in config.items())
        if is_same and version in (None, core.notes["version"]):
            return Agent(core, saver)
        logger.warning("With a changed config, the loaded agent keeps its weights, but not its memory and counters.")
        states, actions = specs_of(core.interface.states, "state"), specs_of(core.interface.actions, "action")
        options = {"saver": saver, "recorder": recorder, "tensorforce_version": version or core.notes["version"]}
        changed: Agent = Agent.create(saved | config, states=states, actions=actions, **options)
        with tempfile.TemporaryDirectory() as weights:
            core.save_learned(weights)
            changed.core.warm_start(weights)
        return changed

    def __getattr__(self, name: str) -> Any:
        """Other attributes, such as the counters, `reset` and `policy`, are those of `core`."""
        if name == "core":
            raise AttributeError(name)
        return getattr(self.core, name)

    @property
    def states_spec(self) -> dict[str, Any]:
        return specs_of(self.core.interface.states, "state")

    @property
    def actions_spec(self) -> dict[str, Any]:
        return specs_of(self.core.interface.actions, "action")

    @property
    def parallel_interactions(self) -> int:
        return self.core.settings.count

    @property
    def max_episode_timesteps(self) -> int | None:
        return self.spec.get("max_episode_timesteps")

    def get_specification(self) -> dict[str, Any]:
        return dict(self.spec)

    def get_architecture(self) -> str:
        return json.dumps(self.core.policy().actor.definition, indent=1)

    def _rows(self, states: Any) -> int | None:
        """How many states a batch holds, or None for one state."""
        if isinstance(states, list) and states and isinstance(states[0], Mapping):
            return len(states)
        name, spec = next(iter(self.core.interface.states.items()))
        shape = np.shape(flattened(states).get(name, ()) if isinstance(states, Mapping) else states)
        return shape[0] if len(shape) == len(spec.shape) + 1 and shape[1:] == spec.shape else None

    def _with_query(self, call: Callable[..., Any], query: Any, *arguments: Any, **options: Any) -> Any:
        """Call a method of `core`, translating the names and results of Tensorforce's `query` argument."""
        if query is None:
            return call(*arguments, **options)
        given = [query] if isinstance(query, str) else query
        names = [_QUERIES.get(name := str(each).replace("-", "_"), name) for each in given]
        *results, values = call(*arguments, query=names, **options)
        values = [x - self._is_v05 if name == "horizon" else x for name, x in zip(names, values, strict=True)]
        return *results, values[0] if isinstance(query, str) else values

    def act(
        self,
        states: Any,
        internals: Any = None,
        parallel: Any = 0,
        independent: bool = False,
        deterministic: bool | None = None,
        evaluation: bool = False,
        query: Any = None,
    ) -> Any:
        """In 0.6, `deterministic` is on by default, but only for independent calls. In 0.5 it is off by default."""
        independent = independent or evaluation
        deterministic = evaluation or (not self._is_v05 if deterministic is None else deterministic)
        if independent and length(parallel) is None and (rows := self._rows(states)):
            parallel = [0] * rows
        if isinstance(internals, Mapping) and not flattened(internals):
            internals = {}
        options = {"independent": independent, "deterministic": deterministic and (independent or self._is_v05)}
        return self._with_query(self.core.act, query, states, internals=internals, parallel=parallel, **options)

    def observe(
        self, reward: Any = 0.0, terminal: Any = False, parallel: Any = 0, query: Any = None, **last: Any
    ) -> Any:
        """Returns the number of updates. Pass the last observation of a truncated episode as `next_states=`."""
        result = self._with_query(self.core.observe, query, reward, terminal, parallel=parallel, **last)
        if self._saver:
            self._saver.save_if_due()
        return result

    def experience(self, states: Any, actions: Any, terminal: Any, reward: Any, internals: Any = None) -> None:
        rows = internals if isinstance(internals, list) else [internals or {}]
        internals = internals if any(map(flattened, rows)) else None
        self.core.experience(states, actions, reward, terminal, internals=internals)

    def update(self, query: Any = None) -> Any:
        result = self._with_query(self.core.update, query)
        return None if query is None else result[1]

    def pretrain(
        self,
        directory: Folder,
        num_iterations: int | None = None,
        num_traces: int = 1,
        num_updates: int = 1,
        extension: str = ".npz",
    ) -> None:
        """Each iteration feeds random traces to `experience` and updates. Without iterations, it clones the traces."""
        if extension != ".npz":
            raise InputError(f"Traces end in .npz, not {extension!r}.")
        if num_iterations is None:
            self.core.pretrain(directory)
            return
        core = self.core
        loaded = traces.load(directory, core.interface)
        rng = seeds.generator(core.settings.training.seed, seeds.Stream.CLONING, core.timesteps)
        for _ in range(num_iterations):
            for index in rng.permutation(len(loaded))[:num_traces]:
                core.experience(**traces.as_experience(loaded[index], core.interface))
            for _ in range(num_updates):
                core.update()
        core.traces += tuple(trace.file for trace in loaded if trace.file not in core.traces)

    def save(
        self, directory: Folder, filename: str | None = None, format: str = "checkpoint", append: str | None = None
    ) -> str:
        """Write the whole agent to a folder in `directory`, whatever the `format`. Returns its path."""
        if format not in ("checkpoint", "numpy", "hdf5", "tensorflow"):
            raise InputError(f"There is no format {format!r}. For serving, see agent.policy() and `rlcore export`.")
        return str(saving.save(self.core, Path(directory), filename, append))

    def close(self) -> None:
        if self._saver:
            self._saver.save()
        self.core.close()


class RecordingAgent:
    """Takes its actions from the caller's function, and records the episodes. It does not learn."""

    def __init__(self, controller: Callable[[Any], Any], config: Mapping[str, Any]) -> None:
        section = recorder_section(config.get("recorder"))
        if section is None:
            raise InputError("A function as the agent needs recorder=.")
        self._recorder = rlcore.Recorder(states=config["states"], actions=config["actions"], **section)
        self._controller, self.parallel_interactions = controller, config.get("parallel_interactions", 1)
        self._acted: dict[int, tuple[Any, Any]] = {}
        self.timesteps = self.episodes = self.updates = 0

    def initial_internals(self) -> dict[str, Any]:
        return {}

    def act(self, states: Any, internals: Any = None, parallel: int = 0, independent: bool = False, **_: Any) -> Any:
        observed, actions = copy.deepcopy(states), self._controller(states)
        if not independent:
            if parallel in self._acted:
                raise InputError(f"act was called twice for parallel={parallel}. Call observe in between.")
            self._acted[parallel] = observed, copy.deepcopy(actions)
        return actions if internals is None else (actions, internals)

    def observe(self, reward: Any = 0.0, terminal: Any = False, parallel: int = 0, next_states: Any = None) -> int:
        if parallel not in self._acted:
            raise InputError(f"observe must follow an act for parallel={parallel} that is not independent.")
        self._recorder.record(*self._acted[parallel], reward, terminal, next_states=next_states, parallel=parallel)
        del self._acted[parallel]
        self.timesteps, self.episodes = self.timesteps + 1, self.episodes + bool(terminal)
        return 0

    def reset(self) -> None:
        self._acted.clear()
        self._recorder.reset()

    def close(self) -> None:
        self._recorder.close()
