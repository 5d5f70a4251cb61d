"""Turns the rows of CSV and Parquet files into a data set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlcore.backend.ram import require_room
from rlcore.config.dataset import DatasetSettings
from rlcore.datasets.dataset import Dataset, ages, find_episodes
from rlcore.datasets.ordering import Log, Order, ordered
from rlcore.datasets.spaces import interface_for_columns
from rlcore.datasets.tables import MEMORY_ADVICE, open_table
from rlcore.envs.fingerprint import of_files
from rlcore.envs.inspection import units_for
from rlcore.errors import InputError
from rlcore.policy import Interface, Spec
from rlcore.policy.interface import Leaf
from rlcore.policy.specs import Elementwise, elementwise, spread

_BYTES_FOR_A_ROW = 60
"""While the rows are sorted, beside four bytes for each cell."""
_ROUNDING = 1e-5
"""A float action may lie beyond its range by this share of it, and by what float32 rounds off."""


class _Reader:
    """Reads one column at a time in the rows' new order, and notes the rows that have an empty cell."""

    def __init__(self, log: Log, order: Order) -> None:
        self.log, self.rows, self.has_empty = log, order.rows, np.zeros(len(order.rows), bool)

    def numbers(self, name: str) -> np.ndarray:
        values = self.log.numbers(name)[self.rows]
        pa.default_memory_pool().release_unused()
        if (is_empty := np.isnan(values)).all():
            raise InputError(f"The log's column {name!r} is empty.")
        self.has_empty |= is_empty
        return values

    def refuse(self, name: str, is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            raise self.log.refusal(name, int(self.rows[is_bad].min()), problem)

    def choices(self, name: str, count: int, start: int = 0) -> np.ndarray:
        """Counted from 0."""
        values = np.nan_to_num(self.numbers(name) - start, copy=False)
        wanted = "0 or 1" if (start, count) == (0, 2) else f"a whole number from {start} to {start + count - 1}"
        self.refuse(name, (values < 0) | (values >= count) | (values != np.rint(values)), f"is not {wanted}.")
        return values


def from_tables(files: Sequence[Path], settings: DatasetSettings, environment: Interface | None) -> Dataset:
    if lacking := [key for key in ("observations", "actions", "reward") if not getattr(settings, key)]:
        raise InputError(f"dataset.{lacking[0]} is missing. It names columns of {files[0]}.")
    return from_log(Log([open_table(file, settings.columns) for file in files], settings), files, environment)


def from_log(log: Log, files: Sequence[Path], environment: Interface | None) -> Dataset:
    settings = log.settings
    if not 0 < (count := sum(log.sizes)) < 2**31:
        raise InputError(f"{settings.path} has {count:,} rows." + f" {MEMORY_ADVICE}" * bool(count))
    require_room(f"A log of {count:,} rows", count * (4 * len(settings.columns) + _BYTES_FOR_A_ROW), MEMORY_ADVICE)
    fingerprint, order = of_files(files), ordered(log)
    read = _Reader(log, order)
    interface, states = _states(read, interface_for_columns(settings, log.numbers, environment))
    masks = _masks(read, interface)
    is_observed = ~(read.has_empty | order.is_misplaced)
    actions = _actions(read, interface, masks)
    reward = read.numbers(str(settings.reward)).astype(np.float32)
    propensity = _propensity(read, settings.propensity, interface) if settings.propensity else None
    terminated = _terminated(read, settings.terminated) if settings.terminated else np.zeros(len(reward), bool)

    is_first = order.is_first | order.follows_gap | np.roll(terminated, 1)
    ends, before_gap, before_unknown = (np.roll(each, -1) for each in (order.is_first, order.follows_gap, ~is_observed))
    reasons = {
        "with an empty cell": read.has_empty | (order.is_misplaced & (not settings.time)),
        "that share their time with another": order.is_misplaced,
        "at the end of an episode or a file, with no next observation": ends & ~terminated,
        "before a gap in time (see dataset.max_gap)": before_gap & ~terminated,
        "before a row whose observation is not known": before_unknown & ~terminated,
    }
    is_step, left_out = np.ones(len(reward), bool), {}
    for reason, applies in reasons.items():
        left_out[reason], is_step = int(np.count_nonzero(is_step & applies)), is_step & ~applies
    left_out["with an empty cell"] += count - len(reward) - order.repeats
    left_out = {reason: rows for reason, rows in (left_out | {"that repeat another": order.repeats}).items() if rows}
    _require_usable(is_step, reward, left_out)
    is_stream = not (settings.episode or terminated.any()) or np.count_nonzero(is_first) == 1
    episodes = find_episodes(is_first, reward, terminated, settings.episode_steps, is_stream)
    return Dataset(
        *(interface, states, masks, actions, np.nan_to_num(reward, copy=False), terminated, is_observed, is_step),
        age=ages(is_first | np.roll(~is_observed, 1)),
        episodes=episodes,
        fingerprint=fingerprint,
        is_complete=is_observed & ~read.has_empty,
        episode_times=order.time[episodes.starts] if order.time is not None else episodes.starts if is_stream else None,
        propensity=propensity,
        left_out=left_out,
    )


def _require_usable(is_step: np.ndarray, reward: np.ndarray, left_out: dict[str, int]) -> None:
    if not is_step.any():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        raise InputError(f"All rows of the log are left out: {reasons}.")
    if not reward.any(where=is_step) and np.nan_to_num(reward).any():
        raise InputError(
            "The log has rewards only in rows that have no next row. If episodes truly end there, mark those rows with "
            "1 in a column, and name it as dataset.terminated."
        )


def _elements(spec: Spec, leaf: Leaf) -> Iterator[tuple[int, int, int]]:
    """For each element: its index, its number of values (0 for a quantity), and its first value."""
    counts = spec.possible.sum(-1).ravel() if spec.choices else np.full(spec.size, 256 * spec.is_image)
    starts = np.broadcast_to(spread(leaf.start, spec.shape, "int64"), spec.shape).ravel()
    return zip(range(spec.size), counts.tolist(), starts.tolist(), strict=True)


def _states(read: _Reader, interface: Interface) -> tuple[Interface, dict[str, np.ndarray]]:
    """A column that varies too little for its size is shifted and scaled, before float32 would lose it."""
    columns, states = iter(read.log.settings.observations), {}
    units: dict[str, tuple[Elementwise, Elementwise]] = {}
    for name, spec in interface.states.items():
        table = np.empty((len(read.rows), spec.size), spec.dtype)
        offset, scale = np.zeros(spec.size), np.ones(spec.size)
        for index, count, start in _elements(spec, interface.state_leaves[name]):
            values = read.choices(next(columns), count, start) if count else read.numbers(next(columns))
            if not count and (own := units_for({name: [np.nanmin(values), np.nanmax(values)]})):
                offset[index], scale[index] = own[name]
                values = (values - offset[index]) / scale[index]
            table[:, index] = np.nan_to_num(values, copy=False)
        states[name] = table.reshape(-1, *spec.shape)
        units |= {name: (elementwise(offset), elementwise(scale))} if offset.any() or (scale != 1).any() else {}
    return interface.with_units(units), states


def _masks(read: _Reader, interface: Interface) -> dict[str, np.ndarray]:
    if not (names := read.log.settings.mask):
        return interface.with_default_masks({}, (len(read.rows),))
    columns, masks = iter(names), {}
    for name, spec in interface.actions.items():
        if spec.choices:
            masks[name] = np.zeros((len(read.rows), *spec.possible.shape), bool)
            for index in np.argwhere(spec.possible):
                masks[name][:, *index] = read.choices(next(columns), 2)
    return masks


def _actions(read: _Reader, interface: Interface, masks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns, actions = iter(read.log.settings.actions), {}
    for name, spec in interface.actions.items():
        table = np.empty((len(read.rows), spec.size), spec.dtype)
        lows, highs = (np.broadcast_to(bound, spec.shape).ravel().tolist() for bound in spec.bounds)
        for (index, count, start), column in zip(_elements(spec, interface.action_leaves[name]), columns, strict=False):
            if count:
                table[:, index] = read.choices(column, count, start)
                if name in masks:
                    mask = masks[name].reshape(len(table), spec.size, -1)[:, index]
                    is_allowed = np.take_along_axis(mask, table[:, index, None].astype(np.int64), 1)[:, 0]
                    read.refuse(column, ~is_allowed & ~read.has_empty, "is an action that the row's mask forbids.")
            else:
                values, low, high = read.numbers(column), lows[index], highs[index]
                own = replace(spec, shape=(), low=low, high=high)
                slack = _ROUNDING * (high - low + 0.02 * abs(high))
                is_outside = (values < low - slack) | (values > high + slack)
                read.refuse(column, is_outside, f"lies outside the action's range, {low:g} to {high:g}.")
                table[:, index] = np.clip(np.nan_to_num(own.to_unit(values), copy=False), -1, 1)
        actions[name] = table.reshape(-1, *spec.shape)
    return actions


def _propensity(read: _Reader, name: str, interface: Interface) -> np.ndarray:
    values, is_density = read.numbers(name), not all(spec.choices for spec in interface.actions.values())
    read.refuse(name, values <= 0, "is no propensity, as an action that was taken had a chance above 0.")
    read.refuse(name, (values > 1 + _ROUNDING) & (not is_density), "is no propensity, as it is above 1.")
    return np.nan_to_num(values, nan=1).astype(np.float32)


def _terminated(read: _Reader, name: str) -> np.ndarray:
    """In a file whose column has no 0, an empty cell stands for 0. Otherwise it is unknown."""
    files = np.split(read.log.numbers(name), np.cumsum(read.log.sizes)[:-1])
    values = np.concatenate([each if (each == 0).any() else np.nan_to_num(each) for each in files])[read.rows]
    read.refuse(name, ~np.isnan(values) & (values != 0) & (values != 1), "is not 0 or 1.")
    read.has_empty |= np.isnan(values)
    return values == 1
