"""Turns a validation error into a message that names the key and the fix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from rlcore.config.agents import AgentSettings
from rlcore.config.base import lower, named_type, read_number
from rlcore.config.fields import accepted, alternatives, either, is_model, keys, type_names
from rlcore.config.foreign import FOREIGN_NAMES
from rlcore.config.registry import AGENTS

_MOST_LINES = 20


@dataclass(frozen=True)
class _Place:
    """A value in the user's data, and what belongs there."""

    key: str
    value: Any
    annotation: Any
    owner: type[BaseModel] | None = None
    """The model that should have the last part of `key` as a field."""


def explain(error: ValidationError, model: type[BaseModel], data: Mapping[str, Any]) -> str:
    """One `dotted.key: message` line for each problem that `model` found in `data`."""
    agent = _agent(data.get("agent"))
    problems = [(_follow(_Place("", data, model), p), p) for p in error.errors(include_url=False)]
    lines: dict[str, str] = {}
    # Every alternative of a union complains. Those of another shape than the value speak last, if at all.
    for place, problem in sorted(problems, key=lambda pair: pair[1]["type"].endswith("_type")):
        if len(lines) == _MOST_LINES:
            break
        inside = any(other.key.startswith((f"{place.key}.", f"{place.key}[")) for other, _ in problems)
        if not (inside and problem["type"].endswith("_type")):
            key, message = _describe(place, problem, model, agent)
            lines.setdefault(key, message)
    return "\n".join(f"{key}: {message}" if key else message for key, message in lines.items())


def _agent(section: Any) -> type[AgentSettings]:
    kind = lower(section.get("type")) if isinstance(section, Mapping) else None
    return AGENTS.get(kind if isinstance(kind, str) else "ppo", AgentSettings)


def _types(annotation: Any) -> list[str]:
    """The values of `type` that choose among the annotation's models."""
    return [name for model in filter(is_model, alternatives(annotation)) for name in type_names(model)]


def _shape(place: _Place) -> Any:
    """The alternative of the annotation that the value has the shape and the `type` for."""
    if place.annotation is AgentSettings:
        return _agent(place.value)
    for kind in alternatives(place.annotation):
        if isinstance(place.value, list | tuple) and get_origin(kind) in (list, tuple):
            return kind
        if isinstance(place.value, Mapping):
            if get_origin(kind) in (dict, Mapping):
                return kind
            if is_model(kind) and lower(place.value.get("type")) in type_names(kind):
                return kind
    return next(filter(is_model, alternatives(place.annotation)), None)


def _follow(place: _Place, problem: Mapping[str, Any]) -> _Place:
    """Follow pydantic's location through the data, leaving out the union tags that it mixes with keys."""
    location, tagged = problem["loc"], False
    for position, part in enumerate(location, 1):
        if not tagged and len([k for k in alternatives(place.annotation) if k is not type(None)]) > 1:
            tagged = True
            continue
        kind, value = _shape(place), place.value
        arguments = [argument for argument in get_args(kind) if argument is not ...] or [Any]
        missing = problem["type"] == "missing" and position == len(location)
        if isinstance(value, list | tuple) and isinstance(part, int) and not missing:
            wanted = arguments[min(part, len(arguments) - 1)]
            place = _Place(f"{place.key}[{part}]", named_type(value[part]) if _types(wanted) else value[part], wanted)
        elif isinstance(value, Mapping) and (part in value or missing):
            key = f"{place.key}.{part}" if place.key else str(part)
            if not is_model(kind):
                place = _Place(key, value.get(part), arguments[-1])
            else:
                field = kind.model_fields.get(part)
                annotation: Any = Annotated[field.annotation, None, *field.metadata] if field else Any
                annotation = AgentSettings if field and field.annotation is AgentSettings else annotation
                place = _Place(key, value.get(part), annotation, kind)
        else:
            continue
        tagged = False
    return place


def _describe(
    place: _Place, problem: Mapping[str, Any], model: type[BaseModel], agent: type[AgentSettings]
) -> tuple[str, str]:
    """The key to blame, and what is wrong with it."""
    kind, key, value = problem["type"], place.key, place.value
    if kind in ("extra_forbidden", "invalid_key"):
        return key, _unknown(place, model, agent)
    if problem["loc"][-1:] == ("[key]",):
        return key, "a key must be text; put it in quotes"
    if kind == "missing" and value is None:
        section = _shape(place)
        required = [n for n, field in section.model_fields.items() if field.is_required()] if section else []
        return ".".join([key, *required[:1]]), "is required"

    types = list(AGENTS) if place.annotation is AgentSettings else _types(place.annotation)
    if types and isinstance(value, Mapping) and lower(value.get("type")) not in types:
        if "type" in value:
            return f"{key}.type", _not_one_of(types, value["type"])
        if kind.startswith("union_tag"):
            return f"{key}.type", f"is required: {either(types)}"
    if kind == "value_error" and not isinstance(value, bool):
        return key, str(problem["ctx"]["error"])
    if kind == "literal_error":
        return key, f"must be {accepted(place.annotation)}, not {_shown(value)}" + _guess(
            value, [str(v) for literal in alternatives(place.annotation) for v in get_args(literal)]
        )
    if kind == "finite_number":
        return key, f"must be a finite number, not {_shown(value)}"
    if kind == "string_too_short":
        return key, "must not be empty"
    if kind == "string_too_long":
        return key, f"must have at most {problem['ctx']['max_length']} characters"
    if kind in ("less_than", "int_parsing_size") and abs(read_number(value)) >= 2**63:
        return key, "is too large for a 64-bit integer"
    return key, f"must be {accepted(place.annotation)}, not {_shown(value)}"


def _unknown(place: _Place, model: type[BaseModel], agent: type[AgentSettings]) -> str:
    known = keys(model, agent)
    siblings = list(place.owner.model_fields) if place.owner else []
    section, _, name = place.key.rpartition(".")
    name = name.strip().lower().replace("-", "_").replace(" ", "_")
    prefix = f"{section}." if section else ""

    if section.endswith("]"):  # an item of a list, whose keys have nothing to do with the sections'
        near = get_close_matches(name, siblings, 1, 0.7)
        fix = f"did you mean {prefix}{near[0]}?" if near else f"the settings here are {', '.join(siblings)}"
        return f"unknown setting; {fix}"
    if place.key in known:
        return "in a file, a dotted key is written as nested sections"
    if name in siblings:
        return f"unknown setting; did you mean {prefix}{name}?"
    on_policy = "agent.epochs" in known
    for ours in ("agent.rollout_steps",) if name == "n_steps" and on_policy else FOREIGN_NAMES.get(name, ()):
        if ours in known:
            return f"unknown setting; rlcore calls it {ours}"
    if elsewhere := [key for key in known if key.rpartition(".")[2] == name]:
        return f"unknown setting here; did you mean {either(elsewhere)}?"
    wanted = {place.key, f"agent.{name}", *FOREIGN_NAMES.get(name, ())}
    if others := [kind for kind, other in AGENTS.items() if wanted & set(keys(model, other))]:
        return f"this agent has no such setting; it is for {either(others)}"
    if name not in FOREIGN_NAMES:
        if near := get_close_matches(name, siblings, 1, 0.7):
            return f"unknown setting; did you mean {prefix}{near[0]}?"
        by_name = {key.rpartition(".")[2]: key for key in reversed(known)}
        if near := get_close_matches(name, by_name, 1, 0.8):
            return f"unknown setting; did you mean {by_name[near[0]]}?"
    hint = ". The environment's own arguments go under environment.kwargs" if section == "environment" else ""
    return f"unknown setting; the settings here are {', '.join(siblings)}{hint}"


def _not_one_of(names: list[str], value: Any) -> str:
    return f"must be {either(names)}, not {_shown(value)}{_guess(value, names)}"


def _guess(value: Any, names: Iterable[str]) -> str:
    near = get_close_matches(str(value).lower(), list(names), 1)
    return f"; did you mean {near[0]}?" if near else ""


def _shown(value: Any) -> str:
    """A value as the user would have typed it."""
    if value is None or isinstance(value, bool):
        return {None: "empty", True: "true", False: "false"}[value]
    text = "a mapping" if isinstance(value, Mapping) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
