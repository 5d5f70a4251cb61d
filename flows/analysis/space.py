"""The search space of `rlcore tune`. This imports neither Optuna nor TensorFlow, so a bad space is refused quickly."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple, cast

from flows.experiment import Experiment, nested, with_overrides
from flows.experiment.sections import Dimension
from rlcore.config import changed
from rlcore.config.base import read_number
from rlcore.config.fields import alternatives, keys
from rlcore.config.metrics import MetricSettings
from rlcore.config.schedules import Ramp
from rlcore.errors import InputError

DEFAULT_TRIALS = 30
MAX_GRID = 2000

Space = dict[str, Dimension]

_ALSO_SEARCHABLE = ("environment.count", "environment.action_range", "training.steps")
_KWARGS = "environment.kwargs."
_DISCOUNT = {"discount": {"choices": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]}}
_ON_POLICY = _DISCOUNT | {
    "gae_lambda": {"low": 0.8, "high": 1},
    "entropy_weight": {"low": 1e-5, "high": 0.05, "log": True},
    "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
}
_OFF_POLICY = _DISCOUNT | {"learning_rate": {"low": 1e-4, "high": 5e-3, "log": True}}
_Q = _OFF_POLICY | {
    "target_sync_frequency": {"low": 10, "high": 1000, "log": True},
    "gradient_steps": {"low": 4, "high": 128, "log": True},
}
_CONTINUOUS = _OFF_POLICY | {"target_update_weight": {"low": 0.001, "high": 0.05, "log": True}}
_DETERMINISTIC = _CONTINUOUS | {"action_noise": {"low": 0.05, "high": 0.5}}
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "ppo": _ON_POLICY | {"clip_range": {"low": 0.1, "high": 0.4}, "epochs": {"low": 3, "high": 20}},
    "a2c": _ON_POLICY,
    "vpg": _ON_POLICY,
    "trpo": _ON_POLICY | {"max_kl": {"low": 0.002, "high": 0.05, "log": True}},
    "dqn": _Q,
    "c51": _Q,
    "rainbow": _Q | {"memory.priority_exponent": {"low": 0.3, "high": 0.8}},
    "naf": _DETERMINISTIC,
    "ddpg": _DETERMINISTIC,
    "td3": _DETERMINISTIC | {"target_noise": {"low": 0.05, "high": 0.4}},
    "sac": _CONTINUOUS | {"target_entropy": {"low": -2, "high": 0}},
    "bc": {"learning_rate": {"low": 1e-4, "high": 5e-3, "log": True}},
    "iql": _OFF_POLICY
    | {"expectile": {"low": 0.5, "high": 0.95}, "inverse_temperature": {"low": 0.3, "high": 5, "log": True}},
    "xqc": _CONTINUOUS | {"target_entropy": {"low": -2, "high": 0}},
}
"""Each algorithm's default space. The compiled update takes these settings as inputs, so a search compiles once."""


class Objective(NamedTuple):
    """What a search aims at. It maximises `sign` times that."""

    metric: str | None
    sign: int

    @property
    def name(self) -> str:
        return self.metric or "return"


def objective(experiment: Experiment) -> Objective:
    metric, direction = experiment.tuning.metric, experiment.tuning.direction
    if metric is None and direction == "minimize":
        raise InputError("tuning.direction applies to tuning.metric, which is not set")
    if metric is not None and direction is None:
        declared = experiment.metrics.get(metric, MetricSettings())
        if (declared.at_most is None) == (declared.at_least is None):
            raise InputError(f"tuning.direction: say whether to maximize or to minimize {metric}")
        direction = "maximize" if declared.at_most is None else "minimize"
    return Objective(metric, -1 if direction == "minimize" else 1)


def for_trials(experiment: Experiment) -> Experiment:
    """The experiment without its test environment and its baselines, which have no part in a search."""
    aim = objective(experiment).metric
    update = {"baselines": {}, "metrics": ({aim: MetricSettings()} if aim else {}) | experiment.metrics}
    if experiment.dataset and not experiment.has_environment:  # Nor have the episodes of the final estimate.
        experiment = changed(experiment, dataset={"split": "validation"})
    return changed(experiment, evaluation={"test": None}).model_copy(update=update)


def with_params(experiment: Experiment, params: Mapping[str, Any]) -> Experiment:
    """An argument of the environment changes for training only. Otherwise a trial could win by an easier score."""
    overrides = [nested(key, value) for key, value in params.items()]
    arguments = [key.removeprefix(_KWARGS) for key in params if key.startswith(_KWARGS)]
    for split in ("validation", "test") if experiment.evaluation.test else ("validation",):
        kwargs, own = experiment.environment_for(split).kwargs, getattr(experiment.evaluation, split)
        omitted = list(own.omit_kwargs) if own else []
        for argument in arguments:
            try:
                value = reduce(lambda inner, key: inner[key], argument.split("."), cast(Any, kwargs))
                overrides.append(nested(f"evaluation.{split}.kwargs.{argument}", value))
            except (KeyError, TypeError):
                omitted.append(argument)
                overrides.append(nested(f"evaluation.{split}.omit_kwargs", omitted))
    return with_overrides(experiment, overrides)


def space_of(experiment: Experiment) -> Space:
    """The experiment's space, or its algorithm's default. Raises InputError if a bound or a choice is not valid."""
    objective(experiment)
    given = experiment.tuning.space or _default(experiment)
    space = {key: _typed(experiment, key, dimension) for key, dimension in given.items()}
    for key, dimension in space.items():
        if key == "agent.type" or not key.startswith(("agent.", _KWARGS, *_ALSO_SEARCHABLE)):
            raise InputError(
                f"tuning.space: {key} cannot be searched. The keys are an agent's settings, such as agent.discount, "
                f"the environment's arguments under environment.kwargs, and {', '.join(_ALSO_SEARCHABLE)}."
            )
        for value in dimension.choices or (dimension.low, dimension.high):
            try:
                with_params(experiment, {key: value})
            except InputError as error:
                raise InputError(f"tuning.space: {str(error).split(': ', 1)[-1]}") from None
        if experiment.tuning.sampler == "grid" and dimension.choices is None:
            raise InputError(f"tuning.space: a grid needs a list of choices for each key, and {key} has a range")
    if experiment.tuning.sampler == "grid" and (size := combinations(space)) > MAX_GRID:
        raise InputError(f"tuning.space: the grid has {size:,} points, and the limit is {MAX_GRID:,}")
    return space


def combinations(space: Space) -> float:
    return math.prod(len(dimension.choices) if dimension.choices else math.inf for dimension in space.values())


def trial_count(experiment: Experiment, space: Space) -> int:
    """How many trials to run. It is at most the number of combinations, as none is tried twice."""
    default = math.inf if experiment.tuning.sampler == "grid" else DEFAULT_TRIALS
    return int(min(experiment.tuning.trials or default, combinations(space)))


def _default(experiment: Experiment) -> Space:
    if experiment.agent.type not in _DEFAULTS:
        raise InputError(f"{experiment.agent.type} has no default search space; give one as tuning.space")
    space = {}
    for key, dimension in _DEFAULTS[experiment.agent.type].items():
        now = reduce(getattr, key.split("."), experiment.agent)
        keeps_schedule = isinstance(now, Ramp) and now.final == 0
        space[f"agent.{key}.initial" if keeps_schedule else f"agent.{key}"] = Dimension.model_validate(dimension)
    return space


def _typed(experiment: Experiment, key: str, dimension: Dimension) -> Dimension:
    """The dimension without repeated choices, or with bounds that are ints exactly if the setting is an int."""
    if dimension.choices is not None:
        choices = [read_number(choice) if isinstance(choice, str) else choice for choice in dimension.choices]
        return Dimension(choices=tuple(each for place, each in enumerate(choices) if each not in choices[:place]))
    assert dimension.low is not None and dimension.high is not None
    *sections, name = key.split(".")
    owner: Any = experiment
    for section in sections:
        owner = getattr(owner, section, None)
    field = keys(type(owner)).get(name) if hasattr(type(owner), "model_fields") else None
    are_ints = isinstance(dimension.low, int) and isinstance(dimension.high, int)
    if int in alternatives(field.annotation) if field else are_ints:
        whole = [int(end) if end == int(end) else end for end in (dimension.low, dimension.high)]
        return dimension.model_copy(update={"low": whole[0], "high": whole[1]})
    return dimension.model_copy(update={"low": float(dimension.low), "high": float(dimension.high)})
