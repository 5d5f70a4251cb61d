"""Reads a table's cells as numbers and episode ids. What is ambiguous is refused, and never guessed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from rlcore.datasets.tables import Table

_EMPTY = "", "na", "n/a", "#n/a", "nan", "nat", "null"
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?"
_PATTERNS = {".": _NUMBER.format(mark=r"\.", group=","), ",": _NUMBER.format(mark=",", group=r"\.")}


def first_row(flags: pd.Series) -> int:
    return int(flags.to_numpy().argmax())


def as_text(cells: pd.Series) -> pd.Series:
    """As text, with the usual spellings of a missing value as empty text."""
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    return text.mask(text.str.lower().isin(_EMPTY), "")


def _number_text(cells: pd.Series) -> pd.Series:
    text = as_text(cells).str.lower().str.replace("\u2212", "-").replace(_FLAGS)
    is_grouped = text.str.fullmatch("[+-]?\\d{1,3}([ '\u2019\xa0\u202f]\\d{3})+([.,]\\d*)?")
    return text.mask(is_grouped, text.str.replace("[ '\u2019\xa0\u202f]", "", regex=True)) if is_grouped.any() else text


def decimal_mark(table: Table, names: Sequence[str]) -> str | None:
    """The decimal mark of a CSV file, from the first of these columns that shows it. 0,5 does, and 1,234 does not."""
    for text in (_number_text(table.column(name)) for name in names if table.separator):
        point, comma = (text.str.fullmatch(pattern) for pattern in _PATTERNS.values())
        mark, shows = (
            (".", point & ~comma) if (point & ~comma).sum() >= (comma & ~point).sum() else (",", comma & ~point)
        )
        is_other = text.str.contains("," if mark == "." else ".", regex=False) & ~shows
        if shows.sum() > is_other.sum():
            return mark
    return None


def numbers(table: Table, name: str, mark: str | None) -> np.ndarray:
    """In float64, with NaN for empty cells. `mark` is the file's decimal mark, if that is known."""
    cells = table.column(name)
    if is_string_dtype(cells.dtype):
        cells = _parsed(table, name, _number_text(cells), mark)
    elif cells.dtype.kind in "mM":
        raise table.refusal(name, 0, "is no number.")
    values = cells.to_numpy(np.float64, na_value=np.nan)
    if (is_huge := (values > 3e38) | (values < -3e38)).any():
        raise table.refusal(name, int(is_huge.argmax()), "is too large.")
    return values


def _parsed(table: Table, name: str, text: pd.Series, mark: str | None) -> pd.Series:
    fits = {each: text.str.fullmatch(pattern) | (text == "") for each, pattern in _PATTERNS.items()}
    if (is_word := ~(fits["."] | fits[","])).any():
        raise table.refusal(name, first_row(is_word), "is no number.")
    is_open = text.str.contains("[.,]" if table.separator not in (",", None) else ",")
    if mark is None and is_open.any() and (table.separator or (fits["."] & fits[","]).all()):
        problem = "may have a decimal mark or a separator of thousands. Set dataset.decimal to '.' or ','."
        raise table.refusal(name, first_row(is_open), problem)
    mark = mark or ("." if fits["."].all() else ",")
    is_bad = ~fits[mark]
    if mark == table.separator:  # A point there is more likely another decimal mark than a separator of thousands.
        is_bad |= text.str.contains(".", regex=False) & ~text.str.contains(",", regex=False)
    if is_bad.any():
        problem = f"is no number with the file's decimal mark, {mark!r}. Write all numbers with the same one."
        raise table.refusal(name, first_row(is_bad), problem)
    text = text.str.replace("," if mark == "." else ".", "", regex=False).str.replace(",", ".", regex=False)
    return text.mask(text == "", "nan").astype("float64[pyarrow]")


def episode_codes(tables: Sequence[Table], name: str) -> np.ndarray:
    """The rank of each row's id among all ids, in which run 2 comes before run 10. -1 for empty cells."""
    codes: list[np.ndarray] = []
    ids: list[pd.Series] = []
    for table in tables:
        own, distinct = pd.factorize(table.column(name))
        codes.append(np.where(own < 0, -1, own + sum(len(each) for each in ids)).astype(np.int32))
        ids.append(as_text(pd.Series(distinct)).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))
    text = pd.concat(ids, ignore_index=True)
    parts = text.str.extract(r"(?s)^(\D*)(\d*)(.*)")
    ranks, _ = pd.factorize((parts[0] + parts[1].str.pad(32) + parts[2]).mask(text == ""), sort=True)
    return np.append(ranks, -1).astype(np.int32)[np.concatenate(codes)]
