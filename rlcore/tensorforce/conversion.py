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
from rlcore.tensorforce.keys import Keys, Ledger, is_json_path, read_json
from rlcore.tensorforce.schedules import extent, schedule

_OLD_KEYS = {
    *("optimization_steps", "critic_network", "baseline_network", "baseline_policy", "estimate_terminal"),
    *("internal_rnn", "preprocessing", "decay_steps", "state_action_value", "buffer_observe", "execution"),
}
"""Only 0.5 has these."""
_NEW_KEYS = {"multi_step", "state_preprocessing", "predict_terminal_values", "reward_processing", "tracking", "rnn"}
"""Only 0.6 has these."""
_ANCIENT_KEYS = {
    *("update_mode", "step_optimizer", "states_preprocessing", "actions_exploration", "baseline_mode", "network_spec"),
    *("states_spec", "actions_spec", "batching_capacity", "batched_observe", "explorations_spec"),
}
"""Only 0.4 and earlier have these."""
OUTSIDE = "states", "actions", "max_episode_timesteps", "saver", "internals", "initial_internals"
"""Keys that matter to a script, and that an experiment file has no place for in its `agent` section."""


@dataclass(frozen=True)
class Conversion:
    sections: dict[str, Any]
    """An experiment file without its environment."""
    version: str
    notices: dict[str, str]
    """What differs, by the config's dotted key."""
    unknown: tuple[str, ...]
    """The keys among them that this agent does not have."""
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
    is_ancient = isinstance(source, str) and source.strip().lower().endswith("_agent")
    if is_ancient or (found := sorted(_ANCIENT_KEYS & changes.keys())):
        raise InputError(
            f"This agent is written for Tensorforce 0.4 or earlier, as {source if is_ancient else found[0]!r} shows. "
            "Only those of 0.5 and 0.6 can be read."
        )
    if not isinstance(source, str) or is_json_path(source) or source.strip().lower() not in AGENTS:
        raise InputError(f"{source!r:.80} is no Tensorforce agent. The agents are {', '.join(AGENTS)}.")
    return {"agent": source.strip().lower(), **changes}


def _version(config: Mapping[str, Any]) -> str:
    """A key that is null says less than one with a value: files that 0.6 saved keep some of 0.5's in that way."""

    def items(value: Any) -> list[tuple[Any, Any]]:
        if isinstance(value, Mapping):
            inner = (part for name, part in value.items() if name not in (*OUTSIDE, "config"))
            return [*value.items(), *(item for part in inner for item in items(part))]
        return [item for part in value for item in items(part)] if isinstance(value, list | tuple) else []

    old = [value for key, value in items(config) if key in _OLD_KEYS]
    if config["agent"] in ("ppo", "trpo") and "critic_optimizer" in config:
        old.append(config["critic_optimizer"])
    has_new = any(key in _NEW_KEYS for key, _ in items(config))
    return "0.5" if any(value is not None for value in old) or (old and not has_new) else "0.6"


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
    keys, version = Keys(config, "", Ledger()), version or _version(config)
    states, actions = keys.take("states"), keys.take("actions")
    specs = interface_of_specs(states, actions).actions if states and actions else None
    draft = Draft(keys, version == "0.5", specs, keys.number("parallel_interactions", default=1))
    AGENTS[keys.take("agent")](draft)
    training = _surroundings(keys)
    if draft.agent["type"] not in ("random", "constant"):
        _learning(draft)
    for name in ("states", "actions"):
        if config.get(name) is not None:
            keys.say(name, "is not in the file, as the environment's spaces take its place")
    limit, unknown = keys.take("max_episode_timesteps"), keys.ledger.unread()
    notices = keys.ledger.notices | dict.fromkeys(unknown, "is unknown to this agent, and is left out")
    agent = {"type": draft.agent["type"]} | draft.agent | {"parallel_interactions": draft.parallel}
    sections = {"preset": False, "agent": agent} | ({"training": training} if training else {})
    sections = json.loads(json.dumps(sections, default=lambda value: value.tolist()))
    try:
        resolve(Settings, {"environment": {"id": "-", "max_episode_steps": limit}}, sections)
    except InputError as error:
        raise InputError(f"The converted settings cannot be used:\n{error}") from None
    return Conversion(sections, version, notices, tuple(unknown), limit, draft.updates_itself)


def _learning(draft: Draft) -> None:
    """What all agents that learn have."""
    keys, agent = draft.keys, draft.agent
    agent |= {"normalize_observations": False, "normalize_rewards": False, "optimizer_epsilon": 1e-7}
    agent.setdefault("max_gradient_norm", 1 if draft.old else 0)
    if l2 := keys.take("l2_regularization"):
        agent["l2_regularization"] = schedule(keys, "l2_regularization", l2)
        if agent["type"] == "trpo":
            keys.say("l2_regularization", "applies to the critic only")
    keys.lacks("entropy_regularization", "has no effect, as this agent's policy has no entropy")
    keys.lacks("variable_noise", "has no equal, and the weights get no noise. Q-learning agents have agent.noisy")
    _exploration(draft)
    given = keys.left.get("state_preprocessing", None if draft.old else "linear_normalization")
    given = keys.take("state_preprocessing", "preprocessing") or given
    for owner in draft.estimating:
        if isinstance(given, Mapping) and "reward" in given:
            given = dict(given)
            agent |= preprocessing.reward_settings(keys, "state_preprocessing", given.pop("reward"))
        rewards = owner.take("reward_processing", "reward_preprocessing")
        agent |= preprocessing.reward_settings(owner, "reward_processing", rewards)
        owner.lacks("return_processing", "has no equal, and returns stay as they are")
        if owner.take("advantage_processing"):
            on_policy = "normalize_advantages" in agent
            agent |= {"normalize_advantages": True} if on_policy else {}
            owner.say("advantage_processing", "standardises within each batch" if on_policy else "has no effect")
        if owner.take("predict_terminal_values", "estimate_terminal"):
            agent["predict_terminal_values"] = True
    agent["preprocessing"] = preprocessing.state_steps(keys, "state_preprocessing", given)


def _exploration(draft: Draft) -> None:
    """Epsilon for a bool or an int, and for a float the deviation of noise in its own units."""
    keys, agent = draft.keys, draft.agent
    given = keys.take("exploration", default=0.1 if agent["type"] == "ddpg" and not draft.old else 0)
    if isinstance(given, Mapping) and "type" not in given and "value" not in given:
        named = keys.inner("exploration", given)
        by_action = {name: schedule(named, name, named.take(name, default=0)) for name in given}
        agent |= {"exploration": 0, "exploration_by_action": by_action}
        return
    value = schedule(keys, "exploration", given)
    has_floats = agent["type"] != "dqn" and (not draft.actions or any(not s.choices for s in draft.actions.values()))
    agent["exploration"] = value if extent(value)[1] <= 1 or not has_floats else 1
    if value and has_floats:
        agent["exploration_by_action"] = {"float": value}


def _surroundings(keys: Keys) -> dict[str, Any]:
    """The `training` section, from the keys that are not about learning."""
    config, training = keys.inner("config", keys.take("config", default={})), {}
    for owner in (keys, config):
        if (seed := owner.take("seed")) is not None:
            training["seed"] = seed
        if device := owner.take("device"):
            training["device"] = str(device).lower().removeprefix("/").removeprefix("device:")
        owner.lacks("name", "has no effect. The experiment has a name of its own", "agent")
    config.skip_rest("has no equal, and no effect")
    for name in ("execution", "buffer_observe"):
        keys.lacks(name, "has no equal, and no effect", True)
    for name in ("internals", "initial_internals"):
        if keys.take(name) is not None:
            keys.say(name, "is not in the file, as it follows from the network")
    keys.lacks("saver", "is not in the file, as each round of training ends with a checkpoint")
    for name in ("summarizer", "tracking"):
        keys.lacks(
            name, "writes nothing. MLflow gets the metrics of `rlcore train` and of flows.track; see also query="
        )
    if section := recorder_section(keys.take("recorder"), keys.ledger):
        if PurePosixPath(section["folder"]).is_absolute() or PureWindowsPath(section["folder"]).is_absolute():
            keys.say("recorder", f"is left out, as {section['folder']} may be another machine's. See training.recorder")
        else:
            training["recorder"] = section
    return training


def recorder_section(given: Any, ledger: Ledger | None = None) -> dict[str, Any] | None:
    if not given:
        return None
    keys = Keys(given if isinstance(given, Mapping) else {"directory": given}, "recorder", ledger or Ledger())
    section = {
        "folder": str(keys.need("directory")),
        "episodes_per_file": keys.take("frequency", default=1),
        "start": keys.take("start", default=0),
        "max_files": keys.take("max-traces", "max_traces"),
    }
    if ledger is None and (unknown := keys.ledger.unread()):
        raise InputError(f"There is no {', '.join(unknown)}.")
    return section
