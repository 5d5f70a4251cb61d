"""Specs: the type, shape and range of one named state or action."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .arrays import Array, Namespace, Shape

Elementwise = float | tuple[float, ...]
"""One number for all elements, or one for each, in row-major order."""

HUGE = 1e30
"""Bounds beyond this, such as the largest float32, stand for no bound."""


def elementwise(values: Any) -> Any:
    """An array as a hashable `Elementwise`."""
    flat = np.ravel(values)
    return flat[0].item() if (flat == flat[0]).all() else tuple(flat.tolist())


def spread(values: Elementwise, shape: Shape, dtype: str) -> np.ndarray:
    """An `Elementwise` as an array that broadcasts against `shape`."""
    return np.asarray(values, dtype).reshape(shape if isinstance(values, tuple) else ())


@dataclass(frozen=True)
class Spec:
    """A bool, int or float tensor. An int with `num_values` is a choice among 0 to `num_values` - 1."""

    type: Literal["bool", "int", "float"]
    shape: Shape = ()
    num_values: int | tuple[int, ...] | None = None
    low: Elementwise = -math.inf
    high: Elementwise = math.inf

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def choices(self) -> int:
        """The most values that one element can take, or 0 for a number."""
        return 2 if self.type == "bool" else int(np.max(self.num_values or 0))

    @cached_property
    def is_image(self) -> bool:
        return self.type == "int" and (self.low, self.high) == (0, 255) and len(self.shape) >= 2

    @cached_property
    def dtype(self) -> str:
        """The dtype in which values are held. Never int32, which TensorFlow keeps off the GPU."""
        if self.type == "bool":
            return "bool"
        return "int64" if self.choices else "uint8" if self.is_image else "float32"

    @cached_property
    def possible(self) -> np.ndarray:
        """The mask, of shape `shape + (choices,)`, that allows every value that exists."""
        counts = spread(self.num_values or self.choices, self.shape, "int64")
        return np.broadcast_to(np.arange(self.choices) < counts[..., None], (*self.shape, self.choices))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value, infinite where there is no bound."""
        if self.num_values:
            return np.zeros((), "int64"), spread(self.num_values, self.shape, "int64") - 1
        low, high = spread(self.low, self.shape, "float64"), spread(self.high, self.shape, "float64")
        return (
            np.where(low < -HUGE, -np.inf, low).astype("float32"),
            np.where(high > HUGE, np.inf, high).astype("float32"),
        )

    @cached_property
    def is_bounded(self) -> bool:
        return all(np.isfinite(bound).all() for bound in self.bounds)

    @cached_property
    def _affine(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (bound.astype("float64") for bound in self.bounds)
        unit_low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        unit_high = np.where(np.isfinite(high), high, unit_low + 2)
        return np.asarray((unit_high + unit_low) / 2, "float32"), np.asarray((unit_high - unit_low) / 2, "float32")

    def from_unit(self, xp: Namespace, value: Array) -> Array:
        """A float action in the environment's units, clipped to its bounds.

        Agents work in units where a bounded action spans -1 to 1. One with a single bound has that bound at -1
        or 1 and is not scaled, and one with none is unchanged.
        """
        centre, half = self._affine
        return xp.clip(value * half + centre, *self.bounds)

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `from_unit`."""
        return (value - self._affine[0]) / self.unit_size

    @cached_property
    def unit_size(self) -> np.ndarray:
        """An agent's unit of a float action, in the environment's."""
        return np.where(self._affine[1] > 0, self._affine[1], 1)

    def describe(self) -> str:
        text = f"{self.type}{list(self.shape) if self.shape else ''}"
        if self.num_values:
            counts = self.num_values
            return f"{text} of {list(counts) if isinstance(counts, tuple) else counts} values"
        low, high = self.bounds
        return text if self.type == "bool" else f"{text} in [{low.min():g}, {high.max():g}]"

    def fits(self, other: "Spec") -> bool:
        """Whether weights made for one mean the same for the other. Bounds may differ."""
        return all(getattr(self, key) == getattr(other, key) for key in ("dtype", "shape", "num_values"))

    def to_json(self) -> dict[str, Any]:
        def bound(value: Elementwise) -> Any:
            if isinstance(value, tuple):
                return [bound(item) for item in value]
            return value if math.isfinite(value) else str(value)

        return {
            "type": self.type,
            "shape": self.shape,
            "num_values": self.num_values,
            "low": bound(self.low),
            "high": bound(self.high),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Spec":
        low, high = (elementwise(np.array(data[key], object).astype(float)) for key in ("low", "high"))
        counts = data["num_values"]
        if data["type"] not in ("bool", "int", "float"):
            raise ValueError(f"there is no type {data['type']!r}")
        if not np.all(np.less_equal(low, high)):
            raise ValueError(f"the bounds {data['low']} and {data['high']} are out of order")
        return cls(data["type"], tuple(data["shape"]), counts and elementwise(counts), low, high)


Specs = Mapping[str, Spec]
