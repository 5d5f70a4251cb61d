"""Runs that differ in their seed alone form a group. Groups on the same environment can be ranked."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from flows.experiment import Experiment
from rlcore.config import Settings, changed, resolve
from rlcore.config.fields import brief
from rlcore.envs import EnvFactory
from rlcore.envs.fingerprint import Fingerprint
from rlcore.secrets.redaction import redact
from rlcore.training.settings import effective

_NAME_LENGTH = 90
_READ_AT_A_GLANCE = 40
_NO_PART: dict[str, dict[str, Any]] = {
    "environment": {"path": None, "working_folder": None, "workers": 0, "worker_timeout": 1.0},
    "training": {"seed": 0, "device": "auto", "recorder": None},
    "evaluation": {"count": 1},
}
"""Settings that say where and how often, and not what."""
_LEFT_OUT: dict[str, tuple[Any, ...]] = {
    "environment.working_folder": (None,),
    "environment.on_error": ("fail",),
    "environment.max_error_rate": (0.01,),
    "evaluation.selection_share": (0.5, None),
    "evaluation.sample": (False,),
}
"""Runs of format version 1 lack these settings. At these values they are left out, so those runs join a group."""
_TASK = {"id", "kwargs", "wrappers", "max_episode_steps", "empty_mask"}
_UNSAID = ("agent.", "training.", "environment.kwargs.")


@dataclass(frozen=True)
class Group:
    name: str
    """The agent and its changes. Two groups may shorten to the same one."""
    digest: str
    changes: dict[str, str]
    """The agent's type, and the settings that are not its preset's, by dotted key."""
    environment: str
    environment_digest: str
    """The same for settings of the environment under which returns can be compared."""
    fingerprint: str = ""
    """The digest of the environment's code and data, which must be the same too. Empty where it is not known."""
    modified: float = 0.0
    """When the latest of those files was written."""


def group_of(experiment: Experiment, fingerprint: Fingerprint | None = None) -> Group:
    """Secrets have no part in it, so a new password starts no new group."""
    asked = changed(experiment, **_NO_PART)
    settings = effective(asked, EnvFactory(asked.environment))
    data = redact(settings.model_dump(mode="json", include={"environment", "agent", "training", "evaluation"}))
    for key, usual in _LEFT_OUT.items():
        section, name = key.split(".")
        if data[section][name] in usual:
            del data[section][name]
    task = {key: value for key, value in data["environment"].items() if key in _TASK}
    changes = _changes(asked, settings) | ({"warm_start": asked.warm_start} if asked.warm_start else {})
    particulars = {key: value for key, value in task.items() if value and key != "id" and value != "error"}
    return Group(
        _name(asked.agent.type, changes),
        digest(data | {"warm_start": asked.warm_start}),
        {"agent.type": asked.agent.type} | changes,
        _cut(" ".join([task["id"], *(f"{key}={text(value)}" for key, value in particulars.items())])),
        digest([task, settings.evaluation.max_steps]),
        fingerprint.digest if fingerprint else "",
        fingerprint.modified if fingerprint else 0.0,
    )


def short_name(group: Group, first: Group | None) -> str:
    """Tables show only the start of a long name, so it keeps what differs from the experiment's `first` group."""
    if len(group.name) <= _READ_AT_A_GLANCE:
        return group.name
    own, usual = group.changes, (first or group).changes
    differences = {key: own.get(key, "preset") for key in own | usual if own.get(key) != usual.get(key)}
    return _name(own["agent.type"], differences)


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def text(value: Any) -> str:
    """A setting's value in few characters."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)


def _changes(asked: Experiment, settings: Experiment) -> dict[str, str]:
    preset = resolve(Settings, {"environment": asked.environment.id, "agent": asked.agent.type})
    preset = changed(preset, **_NO_PART)
    pairs = [(name, getattr(asked, name), getattr(preset, name)) for name in Settings.model_fields if name != "preset"]
    found = dict(change for pair in pairs for change in _differences(*pair))
    found = {key: value for key, value in found.items() if value not in _LEFT_OUT.get(key, ())}
    # A budget is rounded up to whole rollouts, which is no change of the user's.
    usual = effective(changed(settings, training={"steps": preset.training.steps}), EnvFactory(asked.environment))
    if usual.training.steps == settings.training.steps:
        found.pop("training.steps", None)
    return {key: _cut(text(value)) for key, value in redact(found).items()}


def _differences(key: str, own: Any, usual: Any) -> Iterator[tuple[str, Any]]:
    if type(own) is type(usual) and isinstance(own, BaseModel | dict):
        for name, value in dict(own).items():
            yield from _differences(f"{key}.{name}", value, dict(usual).get(name))
    elif own != usual:
        yield key, brief(own)


def _name(agent: str, changes: Mapping[str, str]) -> str:
    return _cut(" ".join([agent, *(f"{_short(key)}={value}" for key, value in changes.items())]))


def _short(key: str) -> str:
    return next((key.removeprefix(prefix) for prefix in _UNSAID if key.startswith(prefix)), key)


def _cut(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"
