"""Opens CSV and Parquet files as people save them, and finds the wanted columns."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from rlcore.backend.ram import require_room
from rlcore.errors import InputError
from rlcore.policy.columns import plain_name

MEMORY_ADVICE = "Learn from fewer rows or columns."
_SEPARATORS, _TITLE_ROWS = ",;\t|", 100
_PLAIN_TYPES = [
    getattr(pa.types, f"is_{kind}")
    for kind in ("integer", "floating", "decimal", "boolean", "string", "large_string", "timestamp", "date", "duration")
]
_TEXT_FACTOR = 8
"""How many times its size a CSV file takes in memory, while it is read."""


@dataclass(frozen=True)
class Table:
    path: Path
    numbers: pd.Index
    """The number of each row, as a spreadsheet shows it."""
    column: Callable[[str], pd.Series]
    """Reads a wanted column. A CSV file's are text."""
    separator: str | None = None

    def refusal(self, name: str, index: int, problem: str) -> InputError:
        cell = self.column(name).iloc[index]
        return InputError(f"{self.path}, row {self.numbers[index]}, column {name!r}: {str(cell)!r:.60} {problem}")


def open_table(path: Path, wanted: Sequence[str]) -> Table:
    with _reading(path), path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise InputError(f"{path} is empty.")
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is a workbook or an archive. Save the log as a CSV or Parquet file.")
    return _parquet(path, wanted) if start == b"PAR1" else _csv(path, wanted)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or str(error).strip()}") from None


def _positions(path: Path, header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    plain, positions = list(map(plain_name, header)), {}
    for name in wanted:
        found = [index for index, each in enumerate(plain) if each == plain_name(name)]
        found = found if len(found) < 2 else [index for index in found if header[index].strip() == name] or found
        if len(found) > 1:
            raise InputError(f"{path} has {len(found)} columns named {name!r}.")
        if not found:
            near = get_close_matches(plain_name(name), plain, 1)
            hint = f"Did you mean {header[plain.index(near[0])]!r}?" if near else f"It has {list(header)!s:.400}."
            raise InputError(f"{path} has no column {name!r}. {hint}")
        positions[name] = found[0]
    return positions


def _parquet(path: Path, wanted: Sequence[str]) -> Table:
    """Columns are read one at a time, when they are asked for."""
    with _reading(path), pq.ParquetFile(path) as file:
        header, rows = file.schema_arrow.names, file.metadata.num_rows
    positions = _positions(path, header, wanted)

    def column(name: str) -> pd.Series:
        with _reading(path), pq.ParquetFile(path) as file:
            values = file.read([header[positions[name]]], use_threads=False).column(0)
        if len(values) != rows:
            raise InputError(f"{path} was changed while it was read.")
        if pa.types.is_nested(values.type):
            raise InputError(f"{path}: the column {name!r} holds {values.type}. Give each number a column of its own.")
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if not any(is_kind(values.type) for is_kind in _PLAIN_TYPES):  # such as a UUID
            values = pa.array([None if cell is None else str(cell) for cell in values.to_pylist()], pa.string())
        return pd.Series(values, dtype=pd.ArrowDtype(values.type))

    return Table(path, pd.RangeIndex(1, rows + 1), column)


def _csv(path: Path, wanted: Sequence[str]) -> Table:
    with _reading(path):
        require_room(f"Reading {path}", _TEXT_FACTOR * path.stat().st_size, f"Save it as Parquet. {MEMORY_ADVICE}")
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        content, text = text.replace("\r\n", "\n").replace("\r", "\n").encode(), ""
        separator, above, header = _find_header(content, wanted)
        positions, counts = _positions(path, header, wanted), _count_cells(path, content, separator, len(header))
        options = {"index_col": False, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        frame = pd.read_csv(io.BytesIO(content), sep=separator, names=range(counts.max()), dtype=str, **options)
    frame = frame.set_axis(counts.index).iloc[above + 1 :].apply(lambda cells: cells.str.strip(" \t\xa0\x1a"))
    is_filled = frame != ""
    is_row = is_filled.any(axis=1)
    counts = counts.iloc[above + 1 :][is_row]
    usual, width = counts.mode().max(), max(index for index, name in enumerate(header) if name.strip()) + 1
    if (is_long := is_filled[is_row].iloc[:, width:].any(axis=1) | (counts > max(usual, len(header)))).any():
        raise InputError(
            f"{path}, row {is_long.idxmax()}: it has more cells than the header. "
            f"If a number or a text holds the separator {separator!r}, it must be in quotes."
        )
    frame = frame.loc[is_row, sorted(set(positions.values()))]
    frame.loc[counts < min(usual, width)] = ""  # Which of its cells is missing is not known.
    return Table(path, frame.index, lambda name: frame[positions[name]], separator)


def _rows(content: bytes, separator: str) -> Iterator[list[str]]:
    return csv.reader(
        io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), delimiter=separator, skipinitialspace=True
    )


def _count_cells(path: Path, content: bytes, separator: str, width: int) -> pd.Series:
    """By the rows' numbers. pandas cannot tell a missing cell from an empty one."""
    counts, has_quotes = [], b'"' in content
    for row in _rows(content, separator):
        counts.append(len(row))
        if has_quotes and any("\n" in cell and cell.count(separator) >= width - 1 for cell in row):
            raise InputError(f"{path}, row {len(counts)}: a quotation mark is not closed, and takes in the next rows.")
    return pd.Series(counts, pd.RangeIndex(1, len(counts) + 1))


def _find_header(content: bytes, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of rows above the header, and the header: the row with most of the wanted names."""
    names = set(map(plain_name, wanted))
    rows = [(each, *row) for each in _SEPARATORS for row in enumerate(islice(_rows(content, each), _TITLE_ROWS))]
    return max(rows, key=lambda row: (len(names & set(map(plain_name, row[2]))), len(row[2]) > 1), default=(",", 0, []))
