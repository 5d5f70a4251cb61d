"""Merges defaults, the preset and the user's sources into validated settings."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from pydantic import ValidationError

from rlcore.config.auto import REPLAY_AGENTS, candidates, errors
from rlcore.config.base import lower, merge
from rlcore.config.explain import explain
from rlcore.config.networks import long_form
from rlcore.config.run import NO_ENVIRONMENT, Settings
from rlcore.config.sources import require_fitting_source
from rlcore.errors import InputError
from rlcore.presets import preset

S = TypeVar("S", bound=Settings)
DEFAULT_AGENT = "auto"
_EPISODES_WITH_LIMITS = 40
"""Selection episodes if there are limits, which are often broken in only a few episodes."""
_OFFLINE = {"training": {"steps": 20_000}, "evaluation": {"selection_share": None}}
"""The defaults with a data set. Gradient steps are no measure of what an evaluation may cost."""


def _expand(source: Mapping[str, Any]) -> dict[str, Any]:
    """Expand short forms, such as `environment: ID` and `network: LAYERS`, into full sections."""
    short = {"environment": "id", "dataset": "path", "agent": "type"}
    source = {k: {short[k]: v} if k in short and isinstance(v, str) else v for k, v in source.items()}
    if isinstance(agent := source.get("agent"), Mapping) and "network" in agent:
        source["agent"] = {**agent, "network": long_form(agent["network"])}
    if isinstance(training := source.get("training"), Mapping):
        folders = {k: {"folder": v} for k in ("demonstrations", "recorder") if isinstance(v := training.get(k), str)}
        source["training"] = {**training, **folders}
    if isinstance(evaluation := source.get("evaluation"), Mapping):
        ids = {k: {"id": v} for k in ("validation", "test") if isinstance(v := evaluation.get(k), str)}
        source["evaluation"] = {**evaluation, **ids}
    if isinstance(metrics := source.get("metrics"), Mapping):
        source["metrics"] = {k: {"reduce": v} if isinstance(v, str) else v for k, v in metrics.items()}
    return source


def _text(source: Mapping[str, Any], section: str, key: str, default: str) -> str:
    value = source[section].get(key) if isinstance(source.get(section), Mapping) else None
    return value if isinstance(value, str) else default


def _early_choice(given: Mapping[str, Any], environment: str) -> str:
    """What `auto` means, if that does not depend on the environment's spaces. Otherwise `auto`."""
    agent, tuned = given.get("agent", {}), {} if given.get("preset") is False else preset("ppo", environment)
    if tuned and "ppo" in candidates(merge(tuned.get("agent", {}), agent)):
        return "ppo"
    first, *others = candidates(agent)
    return "auto" if others or (first in REPLAY_AGENTS and not errors(first, agent)) else first


def resolve(model: type[S], *sources: Mapping[str, Any]) -> S:
    """Validate `sources` on top of the preset for their agent and environment. Later sources win."""
    sources = ({"agent": {"type": DEFAULT_AGENT}}, *sources)
    given: dict[str, Any] = reduce(merge, map(_expand, sources), {})
    environment, kind = _text(given, "environment", "id", ""), lower(_text(given, "agent", "type", ""))
    is_offline = given.get("dataset") is not None
    if is_auto := kind == "auto" and not is_offline:
        kind = _early_choice(given, environment)
    base = preset(kind, environment)
    if is_offline:
        base = _OFFLINE | ({} if given.get("environment") else {"environment": {"id": NO_ENVIRONMENT}})
    elif given.get("preset") is False:
        base = {}
    elif isinstance(agent := given.get("agent"), Mapping) and agent.get("parallel_interactions"):
        base = merge(base, {"environment": {"count": None}})
    merged: dict[str, Any] = reduce(merge, map(_expand, sources), base)
    if is_auto:  # PPO's type is left unset, which marks it as chosen.
        others = {key: value for key, value in merged.get("agent", {}).items() if key != "type"}
        merged["agent"] = others if kind == "ppo" else others | {"type": kind}
    try:
        settings = model.model_validate(merged)
    except ValidationError as error:
        raise InputError(explain(error, model, merged)) from None
    require_fitting_source(settings)
    if settings.has_limits and "selection_episodes" not in settings.evaluation.model_fields_set:
        return changed(settings, evaluation={"selection_episodes": _EPISODES_WITH_LIMITS})
    return settings


def upgraded(stored: S) -> S:
    """Settings from a run's own files. Those of format version 1 were evaluated under the training seed."""
    has_seed = "seed" in stored.evaluation.model_fields_set
    return stored if has_seed else changed(stored, evaluation={"seed": stored.training.seed})


def changed(settings: S, **sections: dict) -> S:
    """A copy of the settings with some keys of some sections replaced."""
    return settings.model_copy(update={k: getattr(settings, k).model_copy(update=v) for k, v in sections.items()})
