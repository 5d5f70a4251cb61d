"""Settings of a data set: a controller's log to learn from."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rlcore.config.base import AnyCase, Count, Number, Positive, Range, Section
from rlcore.policy.columns import plain_name

MINARI = "minari:"
MAX_COLUMNS = 4096


def _as_text(value: Any) -> Any:
    """YAML reads a column's name such as 2024 as a number."""
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value) if type(value) is int else value


Column = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Columns = Annotated[
    tuple[Column, ...],
    Field(max_length=MAX_COLUMNS),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
Choices = Annotated[Count, Field(ge=2, le=65_536)]


class DatasetSettings(Section):
    """A [log](logs.md) to learn from. Traces, Minari data sets and what `serve` records have no columns to name."""

    path: Column
    """A CSV or Parquet file, a glob or a folder of them, a folder of traces or of `serve --record`, or `minari:ID`."""
    observations: Columns = ()
    """The columns that the controller saw before it acted. The policy takes them as one vector, in this order."""
    actions: Columns = ()
    """The columns of what it did."""
    reward: Column | None = None
    """The column of what followed from that action."""
    episode: Column | None = None
    """The column that says which episode a row belongs to. Without it, the rows are one stream."""
    time: Column | None = None
    """A column of dates or numbers that orders the rows. A gap in it cuts the episode. Without it, file order holds."""
    terminated: Column | None = None
    """A column with 1 at an episode's true end. Any other end counts as a cut, after which the process went on."""
    mask: Columns = ()
    """A column for each value of an int action, with 1 where it was allowed."""
    propensity: Column | None = None
    """The column with the chance that the controller gave to the action taken. For float actions it is a density."""
    action_values: Choices | dict[Column, Choices] | None = None
    """Makes the actions ints from 0, with so many values. A mapping gives the number for each column."""
    action_range: Range | dict[Column, Range] | None = None
    """Makes the actions floats in `[low, high]`. A mapping gives each column's range. By default the logged range."""
    observation_values: Choices | None = None
    """Makes the observations codes from 0, with so many values, instead of quantities."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in a CSV file. It is needed only if the numbers leave that open, as 1.234 does."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February. It is needed only if the dates leave that open."""
    max_gap: Positive | None = None
    """The longest time between two steps, in seconds or in the column's own numbers. By default 1.5 usual steps."""
    episode_steps: Count | None = None
    """Returns are summed over windows of so many rows. By default over episodes, or in a stream over 20 to 100 rows."""
    held_out: Annotated[Number, Field(ge=0, lt=0.5)] = 0.2
    """The share of the episodes that is kept from learning, for the estimate. With a `time`, they are the latest."""
    split: Annotated[Literal["test", "validation"], AnyCase] = "test"
    """`validation` leaves the held-out episodes unused, and holds out as many others. `tune` sets it."""

    @property
    def columns(self) -> tuple[str, ...]:
        """All that are named."""
        single = self.reward, self.episode, self.time, self.terminated, self.propensity
        return *self.observations, *self.actions, *self.mask, *filter(None, single)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.action_range is not None and (self.action_values is not None or self.mask):
            raise ValueError("action_range is for float actions, and action_values and mask for int actions")
        for key in ("action_values", "action_range"):
            if isinstance(given := getattr(self, key), dict) and given.keys() != set(self.actions):
                raise ValueError(f"{key} must name each of the actions {list(self.actions)}, and not {list(given)}")
        # The policy would be given what it has to choose, or what only follows from its choice.
        outcomes = [plain_name(name) for name in (*self.actions, self.reward or "", self.terminated or "")]
        names = [*map(plain_name, self.observations), *filter(None, outcomes)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"the column {twice!r} is named twice among observations, actions, reward and terminated")
        return self
