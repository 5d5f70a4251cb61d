"""Settings of each type of step that `agent.preprocessing` can list."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rlcore.config.base import Count, Number, Section, named_type

Side = Annotated[Count, Field(le=4096)]


class Resize(Section):
    """Resizes a channels-last image. Each new pixel is the mean of the area that it covers."""

    type: Literal["resize"]
    height: Side
    width: Side


class Grayscale(Section):
    """Converts a channels-last RGB image to one channel."""

    type: Literal["grayscale"]


class Sequence(Section):
    """Frame stacking: the last `length` observations, oldest first. At an episode's start, its first is repeated."""

    type: Literal["sequence"]
    length: Annotated[Count, Field(le=256)]
    axis: int = -1
    concatenate: bool = False
    """Concatenate the frames along `axis`, instead of stacking them on a new axis. Scalars are always stacked."""


class Delta(Section):
    """The difference from the previous observation. It is 0 at the start of an episode."""

    type: Literal["delta"]
    concatenate: bool = False
    """Keep the observation too, and append the difference to it along `axis`."""
    axis: int = -1


class _Interval(Section):
    low: Number | None = None
    high: Number | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low, {self.low:g}, must be below high, {self.high:g}")
        return self


class Clip(_Interval):
    """Clips values to `low` and `high`, either of which may be left out."""

    type: Literal["clip"]


class LinearNormalization(_Interval):
    """Rescales values linearly from the state's bounds to `low` and `high`. Unbounded elements stay as they are."""

    type: Literal["linear_normalization"]
    low: Number = -1.0
    high: Number = 1.0
    bounds: tuple[Number | tuple[Number, ...], Number | tuple[Number, ...]] | None = None
    """`[minimum, maximum]` to use in place of the state's bounds. Each is one number, or a list of one per element."""


class RunningNormalization(Section):
    """Standardises each element by its running mean and variance over all training so far."""

    type: Literal["running_normalization"]


class ExponentialNormalization(Section):
    """Standardises each entry of the last axis by exponential moving averages, which include the current state."""

    type: Literal["exponential_normalization"]
    decay: Annotated[Number, Field(gt=0, lt=1)] = 0.999
    """The decay of the moving averages with each state."""
    only_mean: bool = False
    """Subtract the mean, but do not divide by the standard deviation."""


Normalization = LinearNormalization | RunningNormalization | ExponentialNormalization
Step = Resize | Grayscale | Sequence | Delta | Clip | Normalization
Steps = tuple[Annotated[Step, Field(discriminator="type"), BeforeValidator(named_type)], ...]
