"""Settings of the steps that prepare states for a network."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rlcore.config.base import Count, Number, Section, named_type

Side = Annotated[Count, Field(le=4096)]


class Resize(Section):
    """Scales an image, channels last. Each new pixel is the mean of the area that it covers."""

    type: Literal["resize"]
    height: Side
    width: Side


class Grayscale(Section):
    """Turns RGB, channels last, into one channel."""

    type: Literal["grayscale"]


class Sequence(Section):
    """The last frames, oldest first. Before an episode's start they repeat its first one."""

    type: Literal["sequence"]
    length: Annotated[Count, Field(le=256)]
    axis: int = -1
    concatenate: bool = False
    """Join the frames along `axis` instead of stacking them on a new axis there. Scalars are always stacked."""


class Delta(Section):
    """The change since the last frame, which is 0 at an episode's start."""

    type: Literal["delta"]
    concatenate: bool = False
    """Keep the frame, and join the change to it along `axis`."""
    axis: int = -1


class _Interval(Section):
    low: Number | None = None
    high: Number | None = None

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low, {self.low:g}, must be below high, {self.high:g}")
        return self


class Clip(_Interval):
    """Keeps values between `low` and `high`, either of which may be left out."""

    type: Literal["clip"]


class LinearNormalization(_Interval):
    """Maps the declared bounds onto `low` and `high`. Elements that lack a bound stay as they are."""

    type: Literal["linear_normalization"]
    low: Number = -1.0
    high: Number = 1.0
    bounds: tuple[Number | tuple[Number, ...], Number | tuple[Number, ...]] | None = None
    """The least and the greatest value, for all elements or for each, in place of the declared ones."""


class RunningNormalization(Section):
    """Standardises each element with its mean and variance in training so far."""

    type: Literal["running_normalization"]


class ExponentialNormalization(Section):
    """Standardises along the last axis with a mean and a variance that forget, and that include the present state."""

    type: Literal["exponential_normalization"]
    decay: Annotated[Number, Field(gt=0, lt=1)] = 0.999
    """The share of the statistics that each state leaves as it was."""
    only_mean: bool = False
    """Subtract the mean, and do not divide."""


Steps = tuple[
    Annotated[
        Resize
        | Grayscale
        | Sequence
        | Delta
        | Clip
        | LinearNormalization
        | RunningNormalization
        | ExponentialNormalization,
        Field(discriminator="type"),
        BeforeValidator(named_type),
    ],
    ...,
]
