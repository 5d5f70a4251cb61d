"""The base class of the settings models, the value types that they share, and how their sources merge."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A section of the settings. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """A field that a subclass declares again, to change its default, keeps its description."""
        inherited = getattr(cls.__base__, "model_fields", {})
        for name in inherited.keys() & cls.model_fields.keys():
            cls.model_fields[name].description = cls.model_fields[name].description or inherited[name].description


@dataclass(frozen=True)
class Described:
    """Says in words what a type accepts, for error messages and docs, where the annotation alone is unclear."""

    text: str


@dataclass(frozen=True)
class ForTensorforce:
    """Marks a setting that exists to reproduce Tensorforce's behaviour. The reference lists it after the others."""


_TYPED_NUMBER = re.compile(r"([+-]?[\d_]*\.?\d+(?:e[+-]?\d{1,3})?)\s*([km]?)", re.IGNORECASE)
_SUFFIXES = {"": 1, "k": 1_000, "m": 1_000_000}


def read_number(value: Any) -> Any:
    """Parse `3e-4`, `100_000`, `100k` and `1.5M`. Other values pass through to the field's own validation."""
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    if isinstance(value, str) and (match := _TYPED_NUMBER.fullmatch(value.strip())):
        number = Decimal(match[1].replace("_", "")) * _SUFFIXES[match[2].lower()]
        return int(number) if number == number.to_integral_value() else float(number)
    return value


def lower(value: Any) -> Any:
    """Accept `PPO` for `ppo`."""
    return value.strip().lower() if isinstance(value, str) else value


def named_type(value: Any) -> Any:
    """Read a plain `NAME` as `{type: NAME}`, in any case."""
    if isinstance(value, str):
        return {"type": lower(value)}
    return value | {"type": lower(value["type"])} if isinstance(value, dict) and "type" in value else value


def merge(base: Mapping[str, Any], override: Mapping[str, Any], in_kwargs: bool = False) -> dict[str, Any]:
    """Merge mappings recursively. A mapping with a `type`, such as a schedule, replaces the old one as a whole."""
    merged = dict(base)
    for key, value in override.items():
        old = merged.get(key)
        both = isinstance(old, Mapping) and isinstance(value, Mapping)
        is_kwargs = in_kwargs or key == "kwargs"  # In `kwargs`, `type` is an ordinary argument.
        by_key = both and (is_kwargs or key == "agent" or "type" not in value)
        merged[key] = merge(base[key], value, is_kwargs) if by_key else value
    return merged


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the lower bound {bounds[0]:g} is above the upper bound {bounds[1]:g}")
    return bounds


Number = Annotated[float, BeforeValidator(read_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(read_number)]
Natural = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(read_number)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(read_number)]
Episodes = Annotated[Count, Field(le=1_000_000)]
Range = Annotated[tuple[Number, Number], AfterValidator(_ordered)]
AnyCase = BeforeValidator(lower)
