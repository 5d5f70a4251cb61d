"""Schedules: settings whose value follows the count of timesteps, episodes or updates."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from rlcore.config.base import AnyCase, Count, Described, Natural, Number, Positive, Section, lower, read_number

Unit = Literal["timesteps", "episodes", "updates"]
Values = NDArray[np.float64]


class Schedule(Section):
    """A value that changes as training progresses."""

    type: str
    unit: Annotated[Unit, AnyCase] = "timesteps"
    """What the schedule counts."""

    def at(self, count: ArrayLike, budget: int) -> Values:
        """The value after `count` completed units, in a run of `budget` units."""
        raise NotImplementedError

    def extremes(self) -> tuple[float, ...]:
        """Values whose minimum and maximum bound the schedule, for range checks."""
        raise NotImplementedError


class Constant(Schedule):
    """`value`, always."""

    type: Annotated[Literal["constant"], AnyCase] = "constant"
    value: Number

    def at(self, count: ArrayLike, budget: int) -> Values:
        return np.full(np.shape(count), self.value)

    def extremes(self) -> tuple[float, ...]:
        return (self.value,)


class Ramp(Schedule):
    """A schedule that goes from `initial` to `final`: final + (initial - final) * remaining(progress)."""

    initial: Number
    final: Number = 0.0
    duration: Count | None = None
    """The length of the ramp, or of one cycle or decay period, in `unit`. By default `fraction` of the run."""
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    """The duration as a fraction of the run, so that it grows with `training.steps`."""
    reciprocal: bool = False
    """Apply the schedule to 1 / value, which then goes from 1 / `initial` to 1 / `final`."""

    @model_validator(mode="after")
    def _check_duration(self) -> Self:
        if self.duration is None and self.unit == "episodes":
            raise ValueError("a schedule over episodes needs a duration, as the budget is counted in steps")
        if self.duration is not None and self.fraction != 1:
            raise ValueError("give either duration or fraction")
        if self.reciprocal and min(self.initial, self.final) <= 0:
            raise ValueError("a reciprocal schedule needs initial and final above 0")
        return self

    def remaining(self, progress: Values) -> Values:
        """The fraction of the distance from `initial` to `final` that is still to go after `progress` durations."""
        raise NotImplementedError

    def at(self, count: ArrayLike, budget: int) -> Values:
        duration = self.duration or max(self.fraction * budget, 1)
        remaining = self.remaining(np.asarray(count, np.float64) / duration)
        if self.reciprocal:
            return 1 / (1 / self.final + (1 / self.initial - 1 / self.final) * remaining)
        return self.final + (self.initial - self.final) * remaining

    def extremes(self) -> tuple[float, ...]:
        return self.initial, self.final


class Linear(Ramp):
    """A straight line from `initial` to `final`."""

    type: Annotated[Literal["linear"], AnyCase] = "linear"

    def remaining(self, progress: Values) -> Values:
        return 1 - np.minimum(progress, 1)


class Polynomial(Ramp):
    """Polynomial decay: the distance to `final` shrinks as (1 - t / duration) ** power."""

    type: Annotated[Literal["polynomial"], AnyCase] = "polynomial"
    power: Positive = 2.0
    cycle: bool = False
    """Whenever the ramp ends, extend it by one more duration, so that the value jumps back and decays again."""

    def remaining(self, progress: Values) -> Values:
        done = progress / np.maximum(np.ceil(progress), 1) if self.cycle else np.minimum(progress, 1)
        return (1 - done) ** self.power


class Cosine(Ramp):
    """Cosine annealing: half a cosine wave from `initial` to `final`."""

    type: Annotated[Literal["cosine"], AnyCase] = "cosine"

    def remaining(self, progress: Values) -> Values:
        return (1 + np.cos(np.pi * np.minimum(progress, 1))) / 2


class CosineRestarts(Ramp):
    """Cosine annealing from `initial` to `final`, with warm restarts (Loshchilov and Hutter, 2017)."""

    type: Annotated[Literal["cosine_restarts"], AnyCase] = "cosine_restarts"
    length_factor: Annotated[Number, Field(ge=1)] = 2.0
    """Each cycle is this many times as long as the one before."""
    height_factor: Annotated[Positive, Field(le=1)] = 1.0
    """Each cycle starts this many times as far from `final` as the one before."""

    def remaining(self, progress: Values) -> Values:
        factor, wave = self.length_factor, np.floor(progress)
        done = progress - wave
        if factor > 1:
            wave = np.floor(np.log1p(progress * (factor - 1)) / np.log(factor) + 1e-12)
            done = (progress - (factor**wave - 1) / (factor - 1)) / factor**wave
        return self.height_factor**wave * (1 + np.cos(np.pi * done)) / 2


class InverseTime(Ramp):
    """The distance to `final` shrinks as 1 / (1 + rate * t / duration), without end."""

    type: Annotated[Literal["inverse_time"], AnyCase] = "inverse_time"
    rate: Positive
    staircase: bool = False
    """Decay in steps, at the end of each duration, instead of continuously."""

    def remaining(self, progress: Values) -> Values:
        return 1 / (1 + self.rate * (np.floor(progress) if self.staircase else progress))


class Exponential(Ramp):
    """Exponential decay: the distance to `final` is multiplied by `rate` in each duration, without end."""

    type: Annotated[Literal["exponential"], AnyCase] = "exponential"
    rate: Annotated[Positive, Field(le=1)]
    staircase: bool = False
    """Decay in steps, at the end of each duration, instead of continuously."""

    def remaining(self, progress: Values) -> Values:
        return self.rate ** (np.floor(progress) if self.staircase else progress)


class Piecewise(Schedule):
    """A step function: `values[i]`, where i is the number of `boundaries` that the count has passed."""

    type: Annotated[Literal["piecewise"], AnyCase] = "piecewise"
    boundaries: tuple[Natural, ...]
    values: tuple[Number, ...]

    @model_validator(mode="after")
    def _check_boundaries(self) -> Self:
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError("values needs one entry more than boundaries")
        if any(a >= b for a, b in pairwise(self.boundaries)):
            raise ValueError("boundaries must increase")
        return self

    def at(self, count: ArrayLike, budget: int) -> Values:
        return np.asarray(self.values)[np.searchsorted(self.boundaries, np.asarray(count), side="left")]

    def extremes(self) -> tuple[float, ...]:
        return self.values


def _union_tag(value: Any) -> str | None:
    if isinstance(value, dict):
        kind = lower(value.get("type"))
        return kind if isinstance(kind, str) else None
    return value.type if isinstance(value, Schedule) else "number"


@dataclass(frozen=True)
class Runtime:
    """Marks a setting that is passed to compiled code as an argument, so that changing it needs no recompilation."""


def extremes(value: float | Schedule) -> tuple[float, ...]:
    """Values whose minimum and maximum bound a number or a schedule."""
    return value.extremes() if isinstance(value, Schedule) else (value,)


def _within(low: float, high: float) -> AfterValidator:
    def check(value: float | Schedule) -> float | Schedule:
        for number in extremes(value):
            if not low <= number <= high:
                allowed = f"at least {low:g}" if high == np.inf else f"between {low:g} and {high:g}"
                raise ValueError(f"must be {allowed}, not {number:g}")
        return value

    return AfterValidator(check)


Scheduled = Annotated[
    Annotated[float, BeforeValidator(read_number), Tag("number")]
    | Annotated[Constant, Tag("constant")]
    | Annotated[Linear, Tag("linear")]
    | Annotated[Polynomial, Tag("polynomial")]
    | Annotated[Exponential, Tag("exponential")]
    | Annotated[Cosine, Tag("cosine")]
    | Annotated[CosineRestarts, Tag("cosine_restarts")]
    | Annotated[InverseTime, Tag("inverse_time")]
    | Annotated[Piecewise, Tag("piecewise")],
    Discriminator(_union_tag),
    Runtime(),
]
"""A number, or a schedule of numbers."""

Rate = Annotated[Scheduled, _within(0, np.inf), Described("a number that is at least 0, or a schedule")]
Fraction = Annotated[Scheduled, _within(0, 1), Described("a number from 0 to 1, or a schedule")]
Horizon = Annotated[Scheduled, _within(1, 1024), Described("a number from 1 to 1024, or a schedule")]
Signed = Annotated[Scheduled, Described("a number or a schedule")]
