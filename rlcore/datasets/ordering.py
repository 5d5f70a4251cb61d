"""Puts a log's rows in the order in which they happened, and finds where one does not follow from the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlcore.config.dataset import DatasetSettings
from rlcore.datasets import cells
from rlcore.datasets.tables import Table
from rlcore.datasets.times import is_day_first, times
from rlcore.errors import InputError

_MOST_SHARED_TIMES = 0.1
"""The repeated hour at the end of summer time stays below this share of the rows."""


@dataclass(frozen=True)
class Log:
    """The rows of some files, one after another."""

    tables: Sequence[Table]
    settings: DatasetSettings

    @cached_property
    def sizes(self) -> list[int]:
        return [len(table.numbers) for table in self.tables]

    @cached_property
    def _marks(self) -> list[str | None]:
        own = self.settings
        names = [name for name in own.columns if name != own.episode]
        return [own.decimal or cells.decimal_mark(table, names) for table in self.tables]

    def _joined(self, parts: Iterator[np.ndarray]) -> np.ndarray:
        return next(parts) if len(self.tables) == 1 else np.concatenate(list(parts))

    def numbers(self, name: str) -> np.ndarray:
        return self._joined(cells.numbers(t, name, mark) for t, mark in zip(self.tables, self._marks, strict=True))

    def times(self, name: str) -> np.ndarray:
        pairs, day_first = zip(self.tables, self._marks, strict=True), self.settings.day_first
        day_first = is_day_first(self.tables, name) if day_first is None else day_first
        return self._joined(times(table, name, mark, day_first) for table, mark in pairs)

    def refusal(self, name: str, row: int, problem: str) -> InputError:
        file = int(np.searchsorted(np.cumsum(self.sizes), row, "right"))
        return self.tables[file].refusal(name, row - sum(self.sizes[:file]), problem)


@dataclass(frozen=True)
class Order:
    """Each array has an entry for each row that is kept, in the new order."""

    rows: np.ndarray
    """Where it is in the files."""
    is_first: np.ndarray
    """Whether it begins an episode, or a file that has no times."""
    follows_gap: np.ndarray
    is_misplaced: np.ndarray
    """Whether its episode is unknown, or another row has nearly the same time."""
    repeats: int = 0
    """How many rows were dropped as copies of others."""
    time: np.ndarray | None = None


def ordered(log: Log) -> Order:
    settings, count = log.settings, sum(log.sizes)
    episode = cells.episode_codes(log.tables, settings.episode) if settings.episode else np.zeros(count, np.int32)
    if (episode < 0).all():
        raise InputError(f"The log's column {settings.episode!r} is empty.")
    return _by_time(log, episode, settings.time) if settings.time else _in_file_order(log, episode)


def _in_file_order(log: Log, episode: np.ndarray) -> Order:
    rows, is_unknown = np.arange(len(episode), dtype=np.int32), episode < 0
    episode = episode[np.maximum.accumulate(rows * ~is_unknown)]
    ends = np.cumsum(log.sizes)
    is_first = np.diff(episode, prepend=-2) != 0
    is_first[ends[ends < len(episode)]] = True
    starts = np.flatnonzero(is_first)
    in_file = np.searchsorted(ends, starts, "right") * (len(episode) + 1) + episode[starts]
    firsts = np.unique(in_file, return_index=True)[1]
    if len(firsts) < len(starts):
        problem = "comes back after rows of another episode. Set dataset.time to a column that orders the rows."
        raise log.refusal(str(log.settings.episode), int(np.delete(starts, firsts)[0]), problem)
    return Order(rows, is_first, np.zeros_like(is_first), is_unknown)


def _by_time(log: Log, episode: np.ndarray, name: str) -> Order:
    """Episodes are ordered by their first time, and then by their id."""
    time = log.times(name)
    is_placed = (episode >= 0) & ~np.isnan(time)
    if not is_placed.any():
        raise InputError(f"No row of the log has its {name!r}{' and its episode' * bool(log.settings.episode)}.")
    begins = np.full(episode.max() + 2, np.inf)
    np.fmin.at(begins, episode, time)
    episode = np.argsort(np.argsort(begins, kind="stable")).astype(np.int32)[episode]
    rows = np.lexsort((time, episode, ~is_placed))[: np.count_nonzero(is_placed)].astype(np.int32)

    def waits() -> np.ndarray:
        """The time since the row before, or NaN at the start of an episode."""
        found = np.diff(time[rows], prepend=np.nan)
        found[1:][episode[rows[1:]] != episode[rows[:-1]]] = np.nan
        return found

    wait = waits()
    if len(copies := _copies(log, rows, np.flatnonzero(wait == 0))):
        rows = np.delete(rows, copies)
        wait = waits()
    is_tied = wait == 0
    if is_tied.mean() > _MOST_SHARED_TIMES:
        problem = (
            "is the time of another row too. Name a finer dataset.time, or dataset.episode with an id for each run."
        )
        raise log.refusal(name, int(rows[is_tied.argmax()]), problem)
    usual = np.quantile(wait[wait > 0], 0.25, overwrite_input=True) if (wait > 0).any() else np.inf
    if not log.settings.max_gap and (wait < usual / 4).mean() <= _MOST_SHARED_TIMES:
        is_tied = wait < usual / 4
    follows_gap = wait > (log.settings.max_gap or 1.5 * usual)
    if not is_placed.all():  # A row without a time may belong between its neighbours in the file.
        follows_gap[1:] |= (np.abs(np.diff(np.cumsum(is_placed)[rows])) == 1) & (np.abs(np.diff(rows)) > 1)
    return Order(rows, np.isnan(wait), follows_gap, is_tied | np.roll(is_tied, -1), len(copies), time[rows])


def _copies(log: Log, rows: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """Those of the `tied` rows that equal the row before them."""
    for name in set(log.settings.columns) - {log.settings.time, log.settings.episode}:
        if len(tied):
            own, before = log.numbers(name)[[rows[tied], rows[tied - 1]],]
            tied = tied[(own == before) | (np.isnan(own) & np.isnan(before))]
    return tied
