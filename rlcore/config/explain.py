"""Turns a validation error into a message that names the key and the fix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from rlcore.config.agents import AgentSettings
from rlcore.config.base import lower, named_type, read_number
from rlcore.config.fields import accepted, alternatives, either, is_model, keys, type_names
from rlcore.config.run import AGENTS

FOREIGN_NAMES: dict[str, tuple[str, ...]] = {
    "environment": ("env",),
    "environment.id": ("env_id",),
    "environment.kwargs": ("env_kwargs",),
    "environment.wrappers": ("env_wrapper",),
    "environment.count": ("n_envs", "num_envs"),
    "training.steps": ("total_timesteps", "n_timesteps", "timesteps"),
    "evaluation.every": ("eval_freq",),
    "evaluation.episodes": ("eval_episodes", "n_eval_episodes"),
    "evaluation.count": ("n_eval_envs",),
    "agent.type": ("algo", "algorithm"),
    "agent.discount": ("gamma",),
    "agent.learning_rate": ("lr", "q_lr", "policy_lr", "anneal_lr"),
    "agent.horizon": ("n_steps",),
    "agent.rollout_steps": ("n_steps", "num_steps", "train_freq"),
    "agent.epochs": ("n_epochs", "update_epochs"),
    "agent.batch_size": ("minibatch_size", "num_minibatches"),
    "agent.entropy_weight": ("ent_coef",),
    "agent.initial_temperature": ("ent_coef", "alpha"),
    "agent.value_weight": ("vf_coef",),
    "agent.clip_range": ("clip_coef",),
    "agent.max_gradient_norm": ("max_grad_norm",),
    "agent.initial_log_std": ("log_std_init",),
    "agent.normalize_observations": ("normalize", "norm_obs"),
    "agent.normalize_rewards": ("norm_reward",),
    "agent.normalize_advantages": ("norm_adv", "normalize_advantage"),
    "agent.network": ("policy", "policy_kwargs"),
    "agent.network.hidden": ("net_arch",),
    "agent.network.activation": ("activation_fn",),
    "agent.network.recurrent_size": ("lstm_hidden_size",),
    "agent.memory.capacity": ("buffer_size",),
    "agent.target_update_weight": ("tau",),
    "agent.target_sync_frequency": ("target_update_interval", "target_network_frequency"),
    "agent.exploration": ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"),
    "agent.noise_process": ("noise_type",),
    "agent.action_noise": ("noise_std", "exploration_noise"),
    "agent.target_noise": ("target_policy_noise", "policy_noise"),
    "agent.target_noise_clip": ("noise_clip",),
    "agent.policy_delay": ("policy_frequency",),
    "agent.optimizer": ("use_rms_prop",),
    "agent.optimizer_epsilon": ("rms_prop_eps",),
    "agent.max_kl": ("target_kl",),
    "agent.conjugate_gradient_steps": ("cg_max_steps",),
    "agent.damping": ("cg_damping",),
    "agent.line_search_steps": ("line_search_max_iter",),
    "agent.critic_steps": ("n_critic_updates",),
}
"""What Stable-Baselines3, RL Baselines3 Zoo and CleanRL call these settings.

Where a foreign name appears under several keys, the hint gives the first of them that the agent has.
"""
_MAX_LINES = 20


@dataclass(frozen=True)
class _Location:
    """A value in the user's data, with its dotted key and the type that is expected there."""

    key: str
    value: Any
    annotation: Any
    owner: type[BaseModel] | None = None
    """The model that should have the last part of `key` as a field."""


def explain(error: ValidationError, model: type[BaseModel], data: Mapping[str, Any]) -> str:
    """One `dotted.key: message` line for each problem that `model` found in `data`."""
    agent = _agent_model(data.get("agent"))
    problems = [(_locate(_Location("", data, model), p), p) for p in error.errors(include_url=False)]
    lines: dict[str, str] = {}
    # Each member of a union reports an error. Those that only say "wrong type" help least, so they come last.
    for where, problem in sorted(problems, key=lambda pair: pair[1]["type"].endswith("_type")):
        if len(lines) == _MAX_LINES:
            break
        inside = any(other.key.startswith((f"{where.key}.", f"{where.key}[")) for other, _ in problems)
        if not (inside and problem["type"].endswith("_type")):
            key, message = _describe(where, problem, model, agent)
            lines.setdefault(key, message)
    return "\n".join(f"{key}: {message}" if key else message for key, message in lines.items())


def _agent_model(section: Any) -> type[AgentSettings]:
    kind = lower(section.get("type")) if isinstance(section, Mapping) else None
    return AGENTS.get(kind if isinstance(kind, str) and kind != "auto" else "ppo", AgentSettings)


def _types(annotation: Any) -> list[str]:
    """The allowed values of `type`, if the annotation is a union of tagged models."""
    return [name for model in filter(is_model, alternatives(annotation)) for name in type_names(model)]


def _matching_type(where: _Location) -> Any:
    """The member of the annotation's union that the value is meant as, going by its structure and its `type`."""
    if where.annotation is AgentSettings:
        return _agent_model(where.value)
    for kind in alternatives(where.annotation):
        if isinstance(where.value, list | tuple) and get_origin(kind) in (list, tuple):
            return kind
        if isinstance(where.value, Mapping):
            if get_origin(kind) in (dict, Mapping):
                return kind
            if is_model(kind) and lower(where.value.get("type")) in type_names(kind):
                return kind
    return next(filter(is_model, alternatives(where.annotation)), None)


def _locate(where: _Location, problem: Mapping[str, Any]) -> _Location:
    """Follow an error's `loc` through the data, skipping the union tags that pydantic puts between the keys."""
    path, tagged = problem["loc"], False
    for position, part in enumerate(path, 1):
        if not tagged and len([k for k in alternatives(where.annotation) if k is not type(None)]) > 1:
            tagged = True
            continue
        kind, value = _matching_type(where), where.value
        arguments = [argument for argument in get_args(kind) if argument is not ...] or [Any]
        missing = problem["type"] == "missing" and position == len(path)
        if isinstance(value, list | tuple) and isinstance(part, int) and not missing:
            wanted = arguments[min(part, len(arguments) - 1)]
            item = named_type(value[part]) if _types(wanted) else value[part]
            where = _Location(f"{where.key}[{part}]", item, wanted)
        elif isinstance(value, Mapping) and (part in value or missing):
            key = f"{where.key}.{part}" if where.key else str(part)
            if not is_model(kind):
                where = _Location(key, value.get(part), arguments[-1])
            else:
                field = kind.model_fields.get(part)
                annotation: Any = Annotated[field.annotation, None, *field.metadata] if field else Any
                annotation = AgentSettings if field and field.annotation is AgentSettings else annotation
                where = _Location(key, value.get(part), annotation, kind)
        else:
            continue
        tagged = False
    return where


def _describe(
    where: _Location, problem: Mapping[str, Any], model: type[BaseModel], agent: type[AgentSettings]
) -> tuple[str, str]:
    """The dotted key that is at fault, and what is wrong with it."""
    kind, key, value = problem["type"], where.key, where.value
    if kind in ("extra_forbidden", "invalid_key"):
        return key, _unknown_key(where, model, agent)
    if problem["loc"][-1:] == ("[key]",):
        return key, "a key must be text; put it in quotes"
    if kind == "missing" and value is None:
        section = _matching_type(where)
        required = [n for n, field in section.model_fields.items() if field.is_required()] if section else []
        return ".".join([key, *required[:1]]), "is required"

    types = ["auto", *AGENTS] if where.annotation is AgentSettings else _types(where.annotation)
    if types and isinstance(value, Mapping) and lower(value.get("type")) not in types:
        if "type" in value:
            given = value["type"]
            return f"{key}.type", f"must be {either(types)}, not {_shown(given)}{_suggestion(given, types)}"
        if kind.startswith("union_tag"):
            return f"{key}.type", f"is required: {either(types)}"
    if kind == "value_error" and not isinstance(value, bool):
        return key, str(problem["ctx"]["error"])
    if kind == "literal_error":
        allowed = [str(v) for literal in alternatives(where.annotation) for v in get_args(literal)]
        return key, f"must be {accepted(where.annotation)}, not {_shown(value)}{_suggestion(value, allowed)}"
    if kind == "finite_number":
        return key, f"must be a finite number, not {_shown(value)}"
    if kind == "string_too_short":
        return key, "must not be empty"
    if kind == "string_too_long":
        return key, f"must have at most {problem['ctx']['max_length']} characters"
    if kind in ("less_than", "int_parsing_size") and abs(read_number(value)) >= 2**63:
        return key, "is too large for a 64-bit integer"
    return key, f"must be {accepted(where.annotation)}, not {_shown(value)}"


def _unknown_key(where: _Location, model: type[BaseModel], agent: type[AgentSettings]) -> str:
    known = keys(model, agent)
    siblings = list(where.owner.model_fields) if where.owner else []
    section, _, name = where.key.rpartition(".")
    name = name.strip().lower().replace("-", "_").replace(" ", "_")
    prefix = f"{section}." if section else ""
    near = get_close_matches(name, siblings, 1, 0.7)

    if section.endswith("]"):  # Inside a list item, such as a layer, only that item's own keys can be meant.
        fix = f"did you mean {prefix}{near[0]}?" if near else f"the settings here are {', '.join(siblings)}"
        return f"unknown setting; {fix}"
    if where.key in known:
        return "in a file, a dotted key is written as nested sections"
    if name in siblings:
        return f"unknown setting; did you mean {prefix}{name}?"
    translations = [key for key, foreign in FOREIGN_NAMES.items() if name in foreign]
    if name == "n_steps" and "agent.epochs" in known:  # Stable-Baselines3 means the horizon only if it is off-policy.
        translations = ["agent.rollout_steps"]
    if ours := [key for key in translations if key in known]:
        return f"unknown setting; rlcore calls it {ours[0]}"
    if elsewhere := [key for key in known if key.rpartition(".")[2] == name]:
        return f"unknown setting here; did you mean {either(elsewhere)}?"
    wanted = {where.key, f"agent.{name}", *translations}
    if others := [kind for kind, other in AGENTS.items() if wanted & set(keys(model, other))]:
        return f"this agent has no such setting; it is for {either(others)}"
    if not translations:
        if near:
            return f"unknown setting; did you mean {prefix}{near[0]}?"
        by_name = {key.rpartition(".")[2]: key for key in reversed(known)}
        if near := get_close_matches(name, by_name, 1, 0.8):
            return f"unknown setting; did you mean {by_name[near[0]]}?"
    hint = ". The environment's own arguments go under environment.kwargs" if section == "environment" else ""
    return f"unknown setting; the settings here are {', '.join(siblings)}{hint}"


def _suggestion(value: Any, names: Iterable[str]) -> str:
    near = get_close_matches(str(value).lower(), list(names), 1)
    return f"; did you mean {near[0]}?" if near else ""


def _shown(value: Any) -> str:
    """A value as the user would have typed it."""
    if value is None or isinstance(value, bool):
        return {None: "empty", True: "true", False: "false"}[value]
    text = "a mapping" if isinstance(value, Mapping) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
