"""Reads a log's column of times, in the spellings that people and programs use."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_string_dtype

from rlcore.datasets.cells import as_text, first_row, numbers
from rlcore.datasets.tables import Table

_DAY_AND_MONTH = r"^(?:[^\d\s]{2,10} )?(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b,?(.*)"
"""After any weekday: a day or a month, a sign, the other of them, the year, and the time of day."""
_COMPACT = r"^((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)[ _]?([0-2]\d(?:[0-5]\d){0,2})?$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WHOLE_DATE = rf"(?i)\b\d{{4}}[./-](?:0?\d|1[0-2])[./-]\d|\d-{_MONTH}-\d\d|{_MONTH}.*\b\d{{4}}\b|\b\d{{4}}.{_MONTH}"


def _days_and_months(text: pd.Series) -> pd.DataFrame:
    parts = text[text.str.match(_DAY_AND_MONTH)].str.extract(_DAY_AND_MONTH)
    return parts.set_axis(["first", "sign", "second", "year", "rest"], axis=1)


def is_day_first(tables: Sequence[Table], name: str) -> bool | None:
    """What the dates of all files together show. None if they leave it open."""
    texts = [as_text(cells) for table in tables if is_string_dtype((cells := table.column(name)).dtype)]
    if not texts:
        return None
    parts = pd.concat([_days_and_months(text).iloc[:, :3].drop_duplicates() for text in texts]).drop_duplicates()
    first, second = parts["first"].astype(int), parts["second"].astype(int)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    return True if len(parts) == 1 or (parts["sign"] == ".").all() or (first == second).all() else None


def times(table: Table, name: str, mark: str | None, day_first: bool | None) -> np.ndarray:
    """Numbers as they are, and dates in seconds since 1970. NaN for empty cells."""
    cells = table.column(name)
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "M":
        return _seconds(pd.Series(pd.to_datetime(pa.array(cells).to_numpy(zero_copy_only=False), utc=True)))
    if not is_string_dtype(cells.dtype) and not as_text(cells[:100].dropna()).str.match(_COMPACT).all():
        return numbers(table, name, mark)
    text = as_text(cells)
    filled = text[text != ""]
    is_numeric = filled.str.fullmatch(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?").sum() >= len(filled) / 2
    if is_numeric and not filled.str.match(_COMPACT).all():
        return numbers(table, name, mark)
    return _seconds(_dates(table, name, _year_first(table, name, text, day_first)))


def _seconds(dates: pd.Series) -> np.ndarray:
    return (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _year_first(table: Table, name: str, text: pd.Series, day_first: bool | None) -> pd.Series:
    parts, text = _days_and_months(text), text.copy()
    if len(parts):
        row, year = text.index.get_loc(parts.index[0]), parts["year"]
        if (year.str.len() == 2).all() and parts["first"].nunique() < year.nunique():
            raise table.refusal(name, row, "may begin or end with the year. Write years with four digits.")
        if day_first is None:
            problem = "may begin with the day or with the month. Set dataset.day_first to true or false."
            raise table.refusal(name, row, problem)
        day, month = (parts[key].str.zfill(2) for key in ("first", "second")[:: 1 if day_first else -1])
        year = year.mask(year.str.len() == 2, (year < "70").map({True: "20", False: "19"}) + year)
        text[parts.index] = year + "-" + month + "-" + day + parts["rest"]
    return (
        text.str.replace(_COMPACT, r"\1 \2", regex=True).str.replace(r"GMT([+-]\d+).*", r"\1", regex=True).str.strip()
    )


def _dates(table: Table, name: str, text: pd.Series) -> pd.Series:
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # Names of months, and AM and PM. The parser would fill in a missing part of the date, or swap a day and a month.
    if (is_other := dates.isna() & text.str.contains(_WHOLE_DATE)).any():
        with warnings.catch_warnings(action="ignore"):
            dates[is_other] = pd.to_datetime(text[is_other], format="mixed", utc=True, errors="coerce")
    if (is_bad := dates.isna() & (text != "")).any():
        wanted = (
            "It needs the year, the month and the day in one column, and any zone as an offset: 2024-01-31 20:00+01:00."
        )
        raise table.refusal(name, first_row(is_bad), f"is no date. {wanted}")
    return dates
