"""Introspection of the settings models: which keys they have, and what each accepts, in words."""

from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeGuard, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rlcore.config.agents import AgentSettings
from rlcore.config.base import Described

_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def is_model(kind: Any) -> TypeGuard[type[BaseModel]]:
    """Whether `kind` is a settings model."""
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def alternatives(annotation: Any) -> list[Any]:
    """The types that `annotation` allows, without unions and metadata."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def type_names(model: type[BaseModel]) -> tuple[str, ...]:
    """The values of `type` that select `model` among others."""
    field = model.model_fields.get("type")
    return get_args(field.annotation) if field and get_origin(field.annotation) is Literal else ()


def keys(model: type[BaseModel], agent: type[AgentSettings] = AgentSettings) -> dict[str, FieldInfo]:
    """The sections and settings of `model` by dotted key, with `agent` as its agent section."""
    found = {}
    for name, field in model.model_fields.items():
        found[name] = field
        if is_model(field.annotation):
            section = agent if field.annotation is AgentSettings else field.annotation
            found |= {f"{name}.{key}": inner for key, inner in keys(section, agent).items()}
    return found


def brief(value: Any) -> Any:
    """`value` as plain data. Of a model, only its `type` and the fields that differ from their defaults are kept."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name: brief(item) for name, item in value if name == "type" or item != fields[name].default}
    if isinstance(value, Mapping):
        return {name: brief(item) for name, item in value.items()}
    return [brief(item) for item in value] if isinstance(value, tuple | list) else value


def accepted(annotation: Any, metadata: tuple[Any, ...] = ()) -> str:
    """What `annotation` accepts, such as "a whole number, at least 1"."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return accepted(arguments[0], (*arguments[1:], *metadata))
    if described := [item.text for item in metadata if isinstance(item, Described)]:
        return described[-1]
    if origin in (Union, UnionType):
        return either([accepted(member, metadata) for member in arguments])
    if origin is Literal:
        return either([str(value) for value in arguments])
    if origin is tuple and arguments[-1] is not ...:
        return f"a list of {len(arguments)} values"
    if origin in (tuple, list):
        return "a list" if is_model(alternatives(arguments[0])[0]) else f"a list (each {accepted(arguments[0])})"
    if origin in (dict, Mapping) or is_model(annotation):
        return "a mapping"
    limits = dict(_bounds(metadata)) if annotation in (int, float) else {}  # a later bound overrides
    bounds = " and ".join(f"{words} {bound:g}" for words, bound in limits.items())
    return _NOUNS.get(annotation, "a plain value") + (f" that is {bounds}" if bounds else "")


def either(words: list[str]) -> str:
    """Join alternatives as `a, b or c`."""
    *most, last = dict.fromkeys(part for word in words for part in _choices(word))
    comma = "," if most and " that is " in most[-1] else ""
    return f"{', '.join(most)}{comma} or {last}" if most else last


def _choices(words: str) -> list[str]:
    parts = words.replace(" or ", ", ").split(", ")
    return [words] if any(" " in part for part in parts) else parts


def _bounds(metadata: tuple[Any, ...]) -> Iterator[tuple[str, float]]:
    for item in metadata:
        if isinstance(item, FieldInfo):
            yield from _bounds(tuple(item.metadata))
        for name, words in _BOUNDS.items():
            # Nearly every int has the 64-bit limit, so mentioning it would only clutter the text.
            if (bound := getattr(item, name, None)) is not None and bound < 2**63:
                yield words, bound
