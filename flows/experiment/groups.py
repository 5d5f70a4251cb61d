"""Runs that differ only in their seed form a group. Groups on the same environment can be ranked."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from flows.experiment import Experiment
from rlcore.config import EnvironmentSettings, Settings, changed, resolve
from rlcore.config.fields import brief
from rlcore.config.run import Split
from rlcore.envs import EnvFactory
from rlcore.envs.fingerprint import Fingerprint
from rlcore.secrets.redaction import redact
from rlcore.training.settings import effective

_NAME_LENGTH = 90
_SHORT_NAME_LENGTH = 40
_IGNORED: dict[str, dict[str, Any]] = {
    "environment": {"path": None, "working_folder": None, "workers": 0, "worker_timeout": 1.0},
    "training": {"seed": 0, "device": "auto", "recorder": None},
    "evaluation": {"count": 1, "seed": 0},
}
"""The seed, and settings that do not change what a run learns. They get these values before runs are grouped."""
_NEWER_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "environment.working_folder": (None,),
    "environment.on_error": ("fail",),
    "environment.max_error_rate": (0.01,),
    "evaluation.selection_share": (0.5, None),
    "evaluation.sample": (False,),
    "evaluation.seed": (0,),
    "evaluation.validation": (None,),
    "evaluation.test": (None,),
    "training.patience": (None,),
    "agent.network.normalization": (None,),
    "agent.exploration_hold": (1,),
    "agent.policy_lag": (0,),
    "agent.detect_time_limit": (True,),
}
"""Settings that runs of format version 1 lack. Left out at these values, so that old and new runs share a group."""
_TASK = {"id", "kwargs", "wrappers", "max_episode_steps", "empty_mask"}
"""The environment's settings that define the task, and so decide whether two returns can be compared."""
_LOGGED_TASK = {"reward", "episode", "time", "terminated", "max_gap", "episode_steps", "held_out", "split"}
"""The same for estimates from a data set."""
_DROPPED_PREFIXES = ("agent.", "training.", "environment.kwargs.")


@dataclass(frozen=True)
class Group:
    name: str
    """The agent and its changes. Two groups may have the same name after shortening."""
    digest: str
    changes: dict[str, str]
    """The agent's type, and the settings that are not its preset's, by dotted key."""
    environment: str
    environment_digest: str
    """Equal for groups that are scored on the same task, whatever they were trained on."""
    fingerprint: str = ""
    """The digest of the environment's code and data, which comparable groups must share too. Empty if unknown."""
    modified: float = 0.0
    """When the latest of those files was written."""
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of the declared metrics."""

    def key(self, settings_digest: str) -> str:
        """One of the group's two digests of settings, combined with its fingerprint."""
        return digest([settings_digest, self.fingerprint]) if self.fingerprint else settings_digest


def group_of(
    experiment: Experiment, fingerprints: Mapping[Split, Fingerprint] | None = None, logged: Fingerprint | None = None
) -> Group:
    """The group of a run. Secrets are left out, so a new password does not start a new group.

    `logged` is the fingerprint of its data set. Without an environment, runs are compared on that.
    """
    split, others = experiment.scoring_split, dict(fingerprints or {})
    fingerprint, scored = others.pop(split, None), experiment.environment_for(split)
    experiment = changed(experiment, **_IGNORED)
    settings = effective(experiment, EnvFactory(experiment.environment))
    data = redact(settings.model_dump(mode="json", include={"environment", "agent", "training", "evaluation"}))
    for key, usual in _NEWER_DEFAULTS.items():
        *sections, name = key.split(".")
        section = reduce(lambda outer, inner: outer.get(inner, {}), sections, data)
        if name in section and section[name] in usual:
            del section[name]
    metrics = {name: metric.model_dump(exclude_none=True) for name, metric in experiment.metrics.items()}
    newer: dict[str, Any] = {"metrics": metrics, "fingerprints": [each.digest for each in others.values()]}
    if experiment.dataset:
        newer["dataset"] = [experiment.dataset.model_dump(mode="json", exclude={"path"}), logged and logged.digest]
    data |= {key: value for key, value in newer.items() if value}
    task = redact(scored.model_dump(mode="json", include=_TASK)) | ({} if split == "train" else {"split": split})
    label = environment_label(scored) + ("" if split == "train" else f" ({split})")
    if experiment.dataset and not experiment.has_environment:
        task, fingerprint = experiment.dataset.model_dump(mode="json", include=_LOGGED_TASK), logged
        label = _truncate(f"estimates from {Path(experiment.dataset.path).name}")
    agent, start = experiment.agent.type, experiment.warm_start
    changes = _changes(experiment, settings) | ({"warm_start": start} if start else {})
    return Group(
        _name(agent, changes),
        digest(data | {"warm_start": start}),
        {"agent.type": agent} | changes,
        label,
        digest([task, settings.evaluation.max_steps]),
        fingerprint.digest if fingerprint else "",
        fingerprint.modified if fingerprint else 0.0,
        metrics,
    )


def environment_label(environment: EnvironmentSettings) -> str:
    task = redact(environment.model_dump(mode="json", include=_TASK))
    particulars = {key: value for key, value in task.items() if value and key != "id" and value != "error"}
    return _truncate(" ".join([task["id"], *(f"{key}={text(value)}" for key, value in particulars.items())]))


def environment_digest(experiment: Experiment, with_secrets: bool = False) -> str:
    """Identifies the settings under which one policy earns the same return, for the monitor's baselines.

    A group's `environment_digest` leaves `action_range` out, since that is a choice to compare groups by. Digests that
    format version 1 stored are `with_secrets`.
    """
    data = experiment.environment_for(experiment.scoring_split).model_dump(include=_TASK | {"action_range"})
    dumped = to_json(data if with_secrets else redact(data)).decode()
    return hashlib.sha256(f"{dumped} {experiment.evaluation.max_steps}".encode()).hexdigest()[:16]


def saw_the_same_files(start_time: int, modified: float) -> bool:
    """Whether a run without a fingerprint began (in milliseconds) after the environment's files were `modified`."""
    return start_time / 1000 > modified


def short_name(group: Group, first: Group | None) -> str:
    """Tables cut long names off, so a long one keeps only what differs from the experiment's `first` group."""
    if len(group.name) <= _SHORT_NAME_LENGTH:
        return group.name
    own, usual = group.changes, (first or group).changes
    differences = {key: own.get(key, default_label(key)) for key in own | usual if own.get(key) != usual.get(key)}
    return _name(own["agent.type"], differences)


def default_label(key: str) -> str:
    """What to show for a setting that a group has not changed. An environment's argument has no preset."""
    return "unset" if ".kwargs" in key else "preset"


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


def _changes(experiment: Experiment, settings: Experiment) -> dict[str, str]:
    given = {"environment": experiment.environment.id, "dataset": experiment.dataset, "agent": experiment.agent.type}
    preset = resolve(Settings, given)
    preset = changed(preset, **_IGNORED)
    sections = [name for name in Settings.model_fields if name != "preset"]
    found = dict(d for name in sections for d in _differences(name, getattr(experiment, name), getattr(preset, name)))
    found = {key: value for key, value in found.items() if value not in _NEWER_DEFAULTS.get(key, ())}
    # Rounding the budget up to whole rollouts does not count as a change.
    usual = effective(changed(settings, training={"steps": preset.training.steps}), EnvFactory(experiment.environment))
    if usual.training.steps == settings.training.steps:
        found.pop("training.steps", None)
    return {key: _truncate(text(value)) for key, value in redact(found).items()}


def _differences(key: str, own: Any, usual: Any) -> Iterator[tuple[str, Any]]:
    if type(own) is type(usual) and isinstance(own, BaseModel | dict):
        for name, value in dict(own).items():
            yield from _differences(
                f"{key}.{name}", value, dict(usual).get(name, ...)
            )  # null is not the same as unset.
    elif own != usual:
        yield key, brief(own)


def _name(agent: str, changes: Mapping[str, str]) -> str:
    return _truncate(" ".join([agent, *(f"{_short(key)}={value}" for key, value in changes.items())]))


def _short(key: str) -> str:
    return next((key.removeprefix(prefix) for prefix in _DROPPED_PREFIXES if key.startswith(prefix)), key)


def _truncate(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"
