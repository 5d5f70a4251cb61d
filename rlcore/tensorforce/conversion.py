"""Turns a Tensorforce 0.5 or 0.6 agent config into the sections of an experiment file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from rlcore.config import Settings, resolve
from rlcore.envs.spec_dicts import interface_of_specs
from rlcore.errors import InputError
from rlcore.tensorforce import preprocessing
from rlcore.tensorforce.algorithms import AGENTS, Draft
from rlcore.tensorforce.keys import Keys, Report, is_json_path, read_json
from rlcore.tensorforce.schedules import schedule, value_range

_V05_KEYS = {
    *("optimization_steps", "critic_network", "baseline_network", "baseline_policy", "estimate_terminal"),
    *("internal_rnn", "preprocessing", "decay_steps", "state_action_value", "buffer_observe", "execution"),
}
"""Keys that only Tensorforce 0.5 has."""
_V06_KEYS = {"multi_step", "state_preprocessing", "predict_terminal_values", "reward_processing", "tracking", "rnn"}
"""Keys that only Tensorforce 0.6 has."""
_V04_KEYS = {
    *("update_mode", "step_optimizer", "states_preprocessing", "actions_exploration", "baseline_mode", "network_spec"),
    *("states_spec", "actions_spec", "batching_capacity", "batched_observe", "explorations_spec"),
}
"""Keys that only Tensorforce 0.4 and earlier have."""
SCRIPT_KEYS = "states", "actions", "max_episode_timesteps", "saver", "internals", "initial_internals"
"""Keys that a Tensorforce script uses, but that have no place in the `agent` section of an experiment file."""


@dataclass(frozen=True)
class Conversion:
    sections: dict[str, Any]
    """An experiment file without its environment."""
    version: str
    notices: dict[str, str]
    """How rlcore's behaviour differs, by dotted key in the Tensorforce config."""
    unknown: tuple[str, ...]
    """The keys in `notices` that this Tensorforce agent does not have at all."""
    max_episode_steps: int | None
    updates_itself: bool


def read_config(source: Any, **changes: Any) -> dict[str, Any]:
    """An agent's name, a dict or a JSON file, with `changes` on top, as a dict whose `agent` is a name."""
    for _ in range(4):
        given = read_json(source) if is_json_path(source) else source
        if not isinstance(given, Mapping):
            break
        given = dict(given)
        source, changes = given.pop("agent", None) or given.pop("type", "tensorforce"), given | changes
    name = source.strip().lower() if isinstance(source, str) else ""
    is_v04 = name.endswith("_agent")
    if is_v04 or (found := sorted(_V04_KEYS & changes.keys())):
        raise InputError(
            f"This agent is written for Tensorforce 0.4 or earlier, as {source if is_v04 else found[0]!r} shows. "
            "Only those of 0.5 and 0.6 can be read."
        )
    if name not in AGENTS:
        raise InputError(f"{source!r:.80} is no Tensorforce agent. The agents are {', '.join(AGENTS)}.")
    return {"agent": name, **changes}


def _version(config: Mapping[str, Any]) -> str:
    """Guess the version from the keys. Files that 0.6 saved keep some 0.5 keys as null, so null is weak evidence."""

    def items(value: Any) -> list[tuple[Any, Any]]:
        if isinstance(value, Mapping):
            inner = (part for name, part in value.items() if name not in (*SCRIPT_KEYS, "config"))
            return [*value.items(), *(item for part in inner for item in items(part))]
        return [item for part in value for item in items(part)] if isinstance(value, list | tuple) else []

    v05_values = [value for key, value in items(config) if key in _V05_KEYS]
    if config["agent"] in ("ppo", "trpo") and "critic_optimizer" in config:
        v05_values.append(config["critic_optimizer"])
    has_v06_key = any(key in _V06_KEYS for key, _ in items(config))
    return "0.5" if any(value is not None for value in v05_values) or (v05_values and not has_v06_key) else "0.6"


def convert(source: Any, version: str | None = None, **changes: Any) -> Conversion:
    """Convert an agent's name, dict or JSON file. Without `version`, its keys tell whether it is for 0.5 or 0.6."""
    if version not in (None, "0.5", "0.6"):
        raise InputError(f"The Tensorforce version must be 0.5 or 0.6, not {version!r}.")
    try:
        return _convert(read_config(source, **changes), version)
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, KeyError, ArithmeticError, RecursionError) as error:
        raise InputError(f"This is no valid Tensorforce agent: {type(error).__name__}: {error}.") from error


def _convert(config: dict[str, Any], version: str | None) -> Conversion:
    keys, version = Keys(config), version or _version(config)
    states, actions = keys.take("states"), keys.take("actions")
    specs = interface_of_specs(states, actions).actions if states and actions else None
    draft = Draft(keys, version == "0.5", specs, keys.number("parallel_interactions", default=1))
    AGENTS[keys.take("agent")](draft)
    training = _training(keys)
    if draft.agent["type"] not in ("random", "constant"):
        _learning(draft)
    for name in ("states", "actions"):
        if config.get(name) is not None:
            keys.note(name, "is not in the file, as the environment's spaces take its place")
    limit, unknown = keys.take("max_episode_timesteps"), keys.report.unknown()
    notices = keys.report.notices | dict.fromkeys(unknown, "is unknown to this agent, and is left out")
    agent = {"type": draft.agent["type"]} | draft.agent | {"parallel_interactions": draft.parallel}
    sections = {"preset": False, "agent": agent} | ({"training": training} if training else {})
    sections = json.loads(json.dumps(sections, default=lambda value: value.tolist()))
    try:
        resolve(Settings, {"environment": {"id": "-", "max_episode_steps": limit}}, sections)
    except InputError as error:
        raise InputError(f"The converted settings cannot be used:\n{error}") from None
    return Conversion(sections, version, notices, tuple(unknown), limit, draft.updates_itself)


def _learning(draft: Draft) -> None:
    """Convert what all learning agents have: regularisation, exploration, and state and reward preprocessing."""
    keys, agent = draft.keys, draft.agent
    agent |= {"normalize_observations": False, "normalize_rewards": False, "optimizer_epsilon": 1e-7}
    agent.setdefault("max_gradient_norm", 1 if draft.is_v05 else 0)
    if l2 := keys.take("l2_regularization"):
        agent["l2_regularization"] = schedule(keys, "l2_regularization", l2)
        if agent["type"] == "trpo":
            keys.note("l2_regularization", "applies to the critic only")
    keys.ignore("entropy_regularization", "has no effect, as this agent's policy has no entropy")
    keys.ignore("variable_noise", "has no equivalent, and the weights get no noise. Q-learning agents have agent.noisy")
    _exploration(draft)
    given = keys.unread.get("state_preprocessing", None if draft.is_v05 else "linear_normalization")
    given = keys.take("state_preprocessing", "preprocessing") or given
    for parent in draft.reward_sections:
        if isinstance(given, Mapping) and "reward" in given:
            given = dict(given)
            agent |= preprocessing.reward_settings(keys, "state_preprocessing", given.pop("reward"))
        rewards = parent.take("reward_processing", "reward_preprocessing")
        agent |= preprocessing.reward_settings(parent, "reward_processing", rewards)
        parent.ignore("return_processing", "has no equivalent, and returns stay as they are")
        if parent.take("advantage_processing"):
            on_policy = "normalize_advantages" in agent
            agent |= {"normalize_advantages": True} if on_policy else {}
            parent.note("advantage_processing", "standardises within each batch" if on_policy else "has no effect")
        if parent.take("predict_terminal_values", "estimate_terminal"):
            agent["predict_terminal_values"] = True
    agent["preprocessing"] = preprocessing.state_steps(keys, "state_preprocessing", given)


def _exploration(draft: Draft) -> None:
    """Tensorforce's `exploration` is epsilon for a bool or int action, and the scale of Gaussian noise for a float."""
    keys, agent = draft.keys, draft.agent
    given = keys.take("exploration", default=0.1 if agent["type"] == "ddpg" and not draft.is_v05 else 0)
    if isinstance(given, Mapping) and "type" not in given and "value" not in given:
        named = keys.nested("exploration", given)
        by_action = {name: schedule(named, name, named.take(name, default=0)) for name in given}
        agent |= {"exploration": 0, "exploration_by_action": by_action}
        return
    value = schedule(keys, "exploration", given)
    has_floats = agent["type"] != "dqn" and (not draft.actions or any(not s.choices for s in draft.actions.values()))
    agent["exploration"] = value if value_range(value)[1] <= 1 or not has_floats else 1
    if value and has_floats:
        agent["exploration_by_action"] = {"float": value}


def _training(keys: Keys) -> dict[str, Any]:
    """The `training` section, from the keys that are not about learning."""
    config, training = keys.nested("config", keys.take("config", default={})), {}
    for parent in (keys, config):
        if (seed := parent.take("seed")) is not None:
            training["seed"] = seed
        if device := parent.take("device"):
            training["device"] = str(device).lower().removeprefix("/").removeprefix("device:")
        parent.ignore("name", "has no effect. The experiment has a name of its own", "agent")
    config.ignore_rest("has no equivalent, and no effect")
    for name in ("execution", "buffer_observe"):
        keys.ignore(name, "has no equivalent, and no effect", True)
    for name in ("internals", "initial_internals"):
        if keys.take(name) is not None:
            keys.note(name, "is not in the file, as it follows from the network")
    keys.ignore("saver", "is not in the file, as each round of training ends with a checkpoint")
    for name in ("summarizer", "tracking"):
        keys.ignore(name, "writes nothing. `rlcore train` and flows.track log metrics to MLflow; see also query=")
    if section := recorder_section(keys.take("recorder"), keys.report):
        if PurePosixPath(folder := section["folder"]).is_absolute() or PureWindowsPath(folder).is_absolute():
            keys.note("recorder", f"is left out, as {folder} may be on another machine. See training.recorder")
        else:
            training["recorder"] = section
    return training


def recorder_section(given: Any, report: Report | None = None) -> dict[str, Any] | None:
    if not given:
        return None
    keys = Keys(given, "recorder", report, short="directory")
    section = {
        "folder": str(keys.require("directory")),
        "episodes_per_file": keys.take("frequency", default=1),
        "start": keys.take("start", default=0),
        "max_files": keys.take("max-traces", "max_traces"),
    }
    if report is None and (unknown := keys.report.unknown()):
        raise InputError(f"There is no {', '.join(unknown)}.")
    return section
