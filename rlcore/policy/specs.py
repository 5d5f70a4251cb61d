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
"""A bound beyond this, such as the largest float32, is treated as infinite."""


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
        """The largest number of values of any element, or 0 if the spec is not discrete."""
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
        """The mask, of shape `shape + (choices,)`, that allows every value. Only padding is false."""
        counts = spread(self.num_values or self.choices, self.shape, "int64")
        return np.broadcast_to(np.arange(self.choices) < counts[..., None], (*self.shape, self.choices))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and the maximum, infinite where there is no bound."""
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
        """The centre and the half-width of the interval that an agent's [-1, 1] maps to."""
        low, high = (bound.astype("float64") for bound in self.bounds)
        unit_low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        unit_high = np.where(np.isfinite(high), high, unit_low + 2)
        return np.asarray((unit_high + unit_low) / 2, "float32"), np.asarray((unit_high - unit_low) / 2, "float32")

    def from_unit(self, xp: Namespace, value: Array) -> Array:
        """Convert an agent's float action to the environment's units, and clip it to its bounds.

        For the agent, a bounded action spans [-1, 1]. An action with only one bound is shifted to have it at -1 or 1,
        but is not scaled. An unbounded one is unchanged.
        """
        centre, half = self._affine
        return xp.clip(value * half + centre, *self.bounds)

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `from_unit`."""
        return (value - self._affine[0]) / self.unit_size

    @cached_property
    def unit_size(self) -> np.ndarray:
        """How many of the environment's units one unit of the agent's float action is."""
        return np.where(self._affine[1] > 0, self._affine[1], 1)

    def describe(self) -> str:
        text = f"{self.type}{list(self.shape) if self.shape else ''}"
        if self.num_values:
            counts = self.num_values
            return f"{text} of {list(counts) if isinstance(counts, tuple) else counts} values"
        low, high = self.bounds
        return text if self.type == "bool" else f"{text} in [{low.min():g}, {high.max():g}]"

    def fits(self, other: "Spec") -> bool:
        """Whether weights that were trained for one spec can be used for the other. Bounds may differ."""
        return all(getattr(self, key) == getattr(other, key) for key in ("dtype", "shape", "num_values"))

    def to_json(self) -> dict[str, Any]:
        def bound(value: Elementwise) -> Any:
            if isinstance(value, tuple):
                return [bound(item) for item in value]
            return value if math.isfinite(value) else str(value)

        low, high = bound(self.low), bound(self.high)
        return {"type": self.type, "shape": self.shape, "num_values": self.num_values, "low": low, "high": high}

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
