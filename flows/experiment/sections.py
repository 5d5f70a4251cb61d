"""The sections of an experiment file that the pipeline reads. None of them changes what a run learns."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, JsonValue, field_serializer, field_validator, model_validator

from rlcore.config.base import AnyCase, Count, Episodes, Number, Positive, Section, read_number
from rlcore.secrets.redaction import remember
from rlcore.secrets.store import with_references


class TrackingSettings(Section):
    """What is logged beside the metrics and the model."""

    video: bool = True
    """Record an episode of the trained policy, where the environment renders."""
    system_metrics: bool = True
    """Log the use of processor, memory and disk."""
    keep_checkpoints: Count | None = 10
    """A finished run loses its checkpoint once so many have finished after it. null keeps it."""


class PromotionSettings(Section):
    """The gate that a challenger must pass to become champion."""

    episodes: Annotated[Episodes, Field(ge=2)] = 100
    """Fresh episodes that the challenger, the champion and the baselines all play."""
    margin: Number = 0.0
    """The whole confidence interval of challenger minus champion, or minus a baseline, must lie above this return."""
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] = 0.95
    """The level of that two-sided interval, and of the one that must lie within each limit."""


class MonitorSettings(Section):
    """When the monitor asks for a retraining."""

    episodes: Annotated[Episodes, Field(ge=2)] = 100
    """Fresh episodes in each check."""
    level: Annotated[Number, Field(gt=0, lt=1)] = 0.001
    """The chance of an alarm in one check of an unchanged environment."""
    min_effect: Annotated[Number, Field(ge=0)] | None = None
    """The least shift of the return that counts. By default 5% of the baseline, or of its deviation if that is more."""
    record: Annotated[str, Field(min_length=1)] | None = None
    """A folder of `rlcore serve --record`, whose inputs are [tested for drift](watching.md#drift)."""
    drift_level: Annotated[Number, Field(gt=0, lt=1)] = 0.01
    """The greatest chance of a drift alarm in one check of unchanged traffic."""
    data_changes: bool | None = None
    """Also ask when a data file has changed. By default only if there is neither an environment nor a `record`."""


Event = Literal["promoted", "refused", "rolled_back", "shifted", "failed"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_event(value: Any) -> Any:
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def hidden_urls(value: Any) -> Any:
    """JSON data with all of its text stored as secrets, except for references and a scheme just before one."""
    if isinstance(value, Mapping):
        return {key: part if key == "events" else hidden_urls(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(hidden_urls, value))
    if not isinstance(value, str):
        return value
    parts = re.split(r"((?:^\w+://)?\$\{(?:env|secret):\w[\w.]*\})", value)
    return "".join(with_references(part, "notify", is_all_secret=True) for part in parts)


class NotifySettings(Section):
    """Who [hears](watching.md#notifications) of what happens to the name."""

    urls: Annotated[
        tuple[Annotated[str, Field(min_length=1)], ...], Field(max_length=20), BeforeValidator(_as_list)
    ] = ()
    """Apprise URLs, which are kept as secrets. `${env:NAME}` is read when a message is sent."""
    events: Annotated[tuple[Annotated[Event, BeforeValidator(_as_event)], ...], BeforeValidator(_as_list)] = get_args(
        Event
    )
    """The events that send a message."""

    @model_validator(mode="before")
    @classmethod
    def _hidden_in_messages(cls, given: Any) -> Any:
        """A plain URL or list is short for `urls`."""
        given = {"urls": given} if isinstance(given, str | list) else given
        remember([x for key, x in given.items() if key != "events"] if isinstance(given, Mapping) else [], True)
        return given

    @field_serializer("urls", when_used="json")
    def _without_secrets(self, urls: tuple[str, ...]) -> Any:
        return hidden_urls(urls)


class ResourceSettings(Section):
    """Where the runs of `--seeds` and of `tune` go, and what each one gets."""

    ray: str | None = None
    """A running Ray cluster, as `HOST:PORT` or `ray://HOST:PORT`. By default they stay on this machine."""
    cpus: Positive | None = None
    """Cores for each run, on each of its nodes. By default 1, or its share of `environment.workers`."""
    nodes: Annotated[Count, Field(le=1024)] = 1
    """How many nodes of the Ray cluster share each run's `environment.workers`."""
    gpus: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The share of a GPU for each run. By default 1 if this machine has one; on Ray, if `training.device` is one."""
    parallel: Count | None = None
    """The most runs at a time. By default as many as fit."""

    @model_validator(mode="after")
    def _nodes_need_a_cluster(self) -> Self:
        if self.nodes > 1 and not self.ray:
            raise ValueError("several nodes need a Ray cluster, which --ray or resources.ray names")
        return self

    @field_validator("ray")
    @classmethod
    def _names_a_cluster(cls, address: str | None) -> str | None:
        """Given `local`, `auto` or an empty address, Ray could start a cluster of its own, which must never happen."""
        match = re.fullmatch(r"(?:ray://)?[\w.-]+:(\d{1,5})", address or "")
        if address is not None and not (match and 0 < int(match[1]) < 2**16):
            raise ValueError(f"must be a running cluster's HOST:PORT or ray://HOST:PORT, not {address!r}")
        return address


Bound = Annotated[int | float, BeforeValidator(read_number)]


class Dimension(Section):
    """The values that a search tries for one setting. A plain list is `choices`."""

    choices: Annotated[tuple[JsonValue, ...], Field(min_length=1)] | None = None
    """Any values, in place of a range."""
    low: Bound | None = None
    """The least value of a range. A setting that is a whole number gets whole numbers."""
    high: Bound | None = None
    """The greatest."""
    log: bool = False
    """Draw evenly on a logarithmic scale."""

    @model_validator(mode="after")
    def _is_list_or_range(self) -> Self:
        if self.choices is not None:
            if (self.low, self.high, self.log) != (None, None, False):
                raise ValueError("give either choices, or low and high")
        elif self.low is None or self.high is None:
            raise ValueError("needs low and high, or a list of choices")
        elif self.low >= self.high:
            raise ValueError(f"low, {self.low:g}, must be below high, {self.high:g}")
        elif self.log and self.low <= 0:
            raise ValueError("a logarithmic range needs low above 0")
        return self


def _dimensions(space: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in space.items():
        key = f"{prefix}{name}"
        if isinstance(value, list | tuple) and value:
            yield key, {"choices": value}
        elif isinstance(value, Mapping) and value and not value.keys() & Dimension.model_fields.keys():
            yield from _dimensions(value, f"{key}.")
        elif isinstance(value, Mapping | Dimension):
            yield key, value
        else:
            raise ValueError(f"{key} must be a list of choices, or a range such as {{low: 0, high: 1}}")


class TuningSettings(Section):
    """What `rlcore tune` searches, and how."""

    space: dict[str, Dimension] = Field(default_factory=dict)
    """By dotted key, such as `agent.discount`. By default the numbers that matter most to the algorithm."""
    metric: str | None = None
    """A number in the environment's `info` to aim at, in place of the return."""
    direction: Annotated[Literal["maximize", "minimize"] | None, AnyCase] = None
    """Which way is better for `metric`. By default the way that its limit points. The return is always maximised."""
    sampler: Annotated[Literal["tpe", "random", "grid"], AnyCase] = "tpe"
    """`tpe` learns from earlier trials. `grid` takes every combination of the choices."""
    trials: Annotated[Count, Field(le=2000)] | None = None
    """Settings that are tried. By default 30, or the whole grid."""
    seeds: Annotated[Count, Field(le=50)] = 3
    """Runs whose mean score is a trial's."""
    prune: bool = True
    """End a trial that is below the median half way through its first run, or after any run."""
    finalists: Count = 3
    """The best trials, which run again on fresh seeds."""
    final_seeds: Annotated[Count, Field(le=100)] = 5
    """How many fresh seeds."""

    @field_validator("space", mode="before")
    @classmethod
    def _by_dotted_key(cls, space: Any) -> Any:
        """Flatten nested keys, as `--set` produces them, into dotted ones."""
        return dict(_dimensions(space)) if isinstance(space, Mapping) else space
