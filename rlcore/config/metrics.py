"""Settings of the user's own metrics, which are numbers in an environment's `info`."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from rlcore.config.base import AnyCase, Number, Section

MAX_METRICS = 32
"""The most keys of `info` that are logged."""


class MetricSettings(Section):
    """A number in the environment's `info`, and its limits. A plain string is short for `reduce`."""

    reduce: Annotated[Literal["last", "sum", "mean", "min", "max"] | None, AnyCase] = None
    """How an episode's values become one number. By default `last`. A metric with a limit must name it."""
    at_most: Number | None = None
    """An upper limit on the mean over episodes."""
    at_least: Number | None = None
    """A lower limit on the mean over episodes."""
    steer: bool = True
    """Learn to keep the limit. This needs `sum`, or `last` for a running total. Otherwise the limit only gates."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"reduce": value} if value is None or isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if self.has_limit and self.reduce is None:
            raise ValueError("a metric with a limit must name its reduce: last, sum, mean, min or max")
        if self.at_most is not None and self.at_least is not None and self.at_least > self.at_most:
            raise ValueError(f"at_least, {self.at_least:g}, is above at_most, {self.at_most:g}")
        return self

    @property
    def has_limit(self) -> bool:
        return self.at_most is not None or self.at_least is not None

    @property
    def limit(self) -> str:
        """The limits in words, such as `at most 2`."""
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)

    def allows(self, value: float) -> bool:
        """Whether `value` keeps the limits. NaN keeps none."""
        return (self.at_most is None or value <= self.at_most) and (self.at_least is None or value >= self.at_least)
