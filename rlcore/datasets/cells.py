"""Reads a table's cells as numbers, times and episode ids. What is ambiguous is refused, and never guessed."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_string_dtype

from rlcore.datasets.tables import Table

_EMPTY = "", "na", "n/a", "#n/a", "nan", "nat", "null"
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?"
_PATTERNS = {".": _NUMBER.format(mark=r"\.", group=","), ",": _NUMBER.format(mark=",", group=r"\.")}
_DAY_AND_MONTH = r"^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b,?(.*)"


def _first(flags: pd.Series) -> int:
    return int(flags.to_numpy().argmax())


def _text(cells: pd.Series) -> pd.Series:
    """As text, with the usual spellings of a missing value as empty text."""
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    return text.mask(text.str.lower().isin(_EMPTY), "")


def _number_text(cells: pd.Series) -> pd.Series:
    text = _text(cells).str.lower().str.replace("\u2212", "-").replace(_FLAGS)
    is_grouped = text.str.fullmatch("[+-]?\\d{1,3}([ '\u2019\xa0\u202f]\\d{3})+([.,]\\d*)?")
    return text.mask(is_grouped, text.str.replace("[ '\u2019\xa0\u202f]", "", regex=True)) if is_grouped.any() else text


def decimal_mark(table: Table, names: Sequence[str]) -> str | None:
    """The decimal mark of a CSV file, from the first of these columns that shows it. 0,5 does, and 1,234 does not."""
    for text in (_number_text(table.column(name)) for name in names if table.separator):
        point, comma = (text.str.fullmatch(pattern) for pattern in _PATTERNS.values())
        if (point != comma).any():
            return "." if (point & ~comma).sum() >= (comma & ~point).sum() else ","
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
        raise table.refusal(name, _first(is_word), "is no number.")
    if mark is None:
        is_open = text.str.contains("[.,]" if table.separator not in (",", None) else ",")
        if is_open.any() and (table.separator or fits["."].all()):
            problem = "may have a decimal mark or a separator of thousands. Set dataset.decimal to '.' or ','."
            raise table.refusal(name, _first(is_open), problem)
        mark = "." if fits["."].all() else ","
    if not fits[mark].all():
        raise table.refusal(name, _first(~fits[mark]), f"is no number with the file's decimal mark, {mark!r}.")
    text = text.str.replace("," if mark == "." else ".", "", regex=False).str.replace(",", ".", regex=False)
    return text.mask(text == "", "nan").astype("float64[pyarrow]")


def times(table: Table, name: str, mark: str | None, day_first: bool | None) -> np.ndarray:
    """Numbers as they are, and dates in seconds since 1970. NaN for empty cells."""
    cells = table.column(name)
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "M":
        return _seconds(pd.Series(pd.to_datetime(pa.array(cells).to_numpy(zero_copy_only=False), utc=True)))
    if cells.dtype.kind in "iuf":
        return numbers(table, name, mark)
    text = _text(cells)
    is_number = text.str.fullmatch(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
    is_compact = text.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")
    if (is_number | (text == "")).all() and not (is_compact | (text == "")).all():
        return numbers(table, name, mark)
    return _seconds(_dates(table, name, text, day_first))


def _seconds(dates: pd.Series) -> np.ndarray:
    return (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _dates(table: Table, name: str, text: pd.Series, day_first: bool | None) -> pd.Series:
    is_numeric = text.str.match(_DAY_AND_MONTH)
    if is_numeric.any():
        first, sign, second, year, rest = (column for _, column in text[is_numeric].str.extract(_DAY_AND_MONTH).items())
        if day_first is None:
            day_first = _is_day_first(first.astype(int), sign, second.astype(int), year)
        if day_first is None:
            problem = "may begin with the day or with the month. Set dataset.day_first to true or false."
            raise table.refusal(name, _first(is_numeric), problem)
        day, month = (first, second) if day_first else (second, first)
        year = year.mask(year.str.len() == 2, "20" + year)
        text = text.mask(is_numeric, year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest)
    text = text.str.replace(r"^(\d{8})(\d{4}|\d{6})$", r"\1T\2", regex=True)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # Names of months, and AM and PM. The parser would fill in a missing date, or swap a day and a month.
    has_date = text.str.contains(r"(?i)\b\d{4}[./-](?:0?\d|1[0-2])[./-]\d|\d.*[a-z]{3}.*\d|[a-z]{3}.*\d.*\d{4}")
    if (is_other := dates.isna() & has_date).any():
        with warnings.catch_warnings(action="ignore"):
            dates[is_other] = pd.to_datetime(text[is_other], format="mixed", utc=True, errors="coerce")
    if (is_bad := dates.isna() & (text != "")).any():
        raise table.refusal(name, _first(is_bad), "is no date and no number.")
    return dates


def _is_day_first(first: pd.Series, sign: pd.Series, second: pd.Series, year: pd.Series) -> bool | None:
    if ((year.str.len() == 2) & (sign == "-")).any():  # 24-03-01 may also begin with the year.
        return None
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    is_one_day = first.nunique() == second.nunique() == 1
    return True if (sign == ".").all() or is_one_day or (first == second).all() else None


def episode_codes(tables: Sequence[Table], name: str) -> np.ndarray:
    """The rank of each row's id among all ids, by number if they are numbers. -1 for empty cells."""
    codes: list[np.ndarray] = []
    ids: list[pd.Series] = []
    for table in tables:
        own, distinct = pd.factorize(table.column(name))
        codes.append(np.where(own < 0, -1, own + sum(len(each) for each in ids)).astype(np.int32))
        ids.append(_text(pd.Series(distinct)).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))
    text = pd.concat(ids, ignore_index=True)
    is_whole = text.str.fullmatch(r"\d*").all()
    ranks, _ = pd.factorize((text.str.pad(32) if is_whole else text).mask(text == ""), sort=True)
    return np.append(ranks, -1).astype(np.int32)[np.concatenate(codes)]
