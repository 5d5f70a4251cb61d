"""The states and actions that a log's columns stand for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.config.dataset import DatasetSettings
from rlcore.envs.spaces import interface_of
from rlcore.errors import InputError
from rlcore.policy import Interface, Spec
from rlcore.policy.columns import LogColumns
from rlcore.policy.interface import MaskSource
from rlcore.policy.specs import elementwise

Numbers = Callable[[str], np.ndarray]
_FEW_VALUES = 32


def interface_for_columns(settings: DatasetSettings, numbers: Numbers, environment: Interface | None) -> Interface:
    """One vector of observations and one of actions. An environment's are filled from the columns in their order."""
    interface = environment or _own_interface(settings, numbers)
    discrete = {name: spec for name, spec in interface.actions.items() if spec.choices}
    counts = [count for spec in discrete.values() for count in spec.possible.sum(-1).ravel().tolist()]
    needed = {
        "observations": sum(spec.size for spec in interface.states.values()),
        "actions": sum(spec.size for spec in interface.actions.values()),
        "mask": sum(counts) * bool(settings.mask),
    }
    for key, size in needed.items():
        if (given := len(getattr(settings, key))) != size:
            source = "the environment" if environment else "dataset.action_values"
            raise InputError(f"dataset.{key} names {given} columns, but {source} needs {size}.")
    if settings.action_values and _by_column(settings.action_values, settings) != counts:
        raise InputError(f"dataset.action_values does not fit the environment's actions, which have {counts} values.")
    if settings.action_range and len(discrete) == len(interface.actions):
        raise InputError("dataset.action_range is for float actions, and the environment has none.")
    columns, actions = iter(settings.actions), {}
    for name, spec in interface.actions.items():
        names = [next(columns) for _ in range(spec.size)]
        keeps = spec.choices or (spec.is_bounded and settings.action_range is None)
        actions[name] = spec if keeps else _bounded(spec, names, settings, numbers)
    masks = dict(interface.masks)
    if settings.mask:
        masks = {name: masks.get(name, MaskSource("info", ("action_mask",))) for name in discrete}
    named = LogColumns(settings.observations, settings.actions, settings.mask)
    return replace(interface, actions=actions, masks=masks, columns=named)


def _by_column(given: Any, settings: DatasetSettings) -> list[Any]:
    return [given[name] if isinstance(given, dict) else given for name in settings.actions]


def _own_interface(settings: DatasetSettings, numbers: Numbers) -> Interface:
    def choices(counts: list[int]) -> spaces.Space:
        return spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)

    width, codes = len(settings.observations), settings.observation_values
    observation = choices([codes] * width) if codes else spaces.Box(-np.inf, np.inf, (width,))
    if counts := settings.action_values or (settings.mask and max(len(settings.mask) // len(settings.actions), 2)):
        return interface_of(observation, choices(_by_column(counts, settings)), {})
    for name in () if settings.action_range else settings.actions:
        values = np.unique(numbers(name))
        if 0 < len(values := values[~np.isnan(values)]) <= _FEW_VALUES and (values == np.rint(values)).all():
            raise InputError(
                f"The action {name!r} has only a few whole numbers. Set dataset.action_values if they are choices "
                "counted from 0, or dataset.action_range if values between them are possible."
            )
    return interface_of(observation, spaces.Box(-np.inf, np.inf, (len(settings.actions),)), {})


def _bounded(spec: Spec, names: list[str], settings: DatasetSettings, numbers: Numbers) -> Spec:
    """Within `action_range`, or else within what the log has seen."""
    if settings.action_range is None:
        ranges = [(np.fmin.reduce(values), np.fmax.reduce(values)) for values in map(numbers, names)]
    else:
        given = dict(zip(settings.actions, _by_column(settings.action_range, settings), strict=True))
        ranges = [given[name] for name in names]
    lows, highs = np.clip(np.nan_to_num(np.transpose(ranges)), spec.low, spec.high)
    return replace(spec, low=elementwise(lows), high=elementwise(highs))
