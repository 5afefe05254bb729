"""Dates in their usual spellings. One that could be read in two ways is refused."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
lazy import pandas as pd

from mfcp_compiler.errors import EntryError

DAY = np.timedelta64(1, "D")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"[T ,]+\d{1,2}:\d\d[\d:.]*(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d:?\d{0,2}))?"
_YEAR_LAST = r"(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d{4}|\d\d)"
_MIDNIGHT = r"(?<=[T ])24:00"
_WEEK = r"\d{4}-W\d\d"
_SPELLINGS = (
    _YEAR_LAST,
    _WEEK,
    r"\d{4}(?:[-/.]\d{1,2}[-/.]\d{1,2}|-\d\d)",
    rf"(?:[a-z]+,? )?\d{{1,2}}(?:st|nd|rd|th|\.)?[- ]?{_MONTH}[-, ]*(?:\d{{4}}|\d\d)",
    rf"(?:[a-z]+,? )?{_MONTH}[- ](?:\d{{1,2}}(?:st|nd|rd|th)?[-, ]+)?\d{{4}}",
)
_DATE = re.compile(f"(?:{'|'.join(_SPELLINGS)})(?:{CLOCK})?", re.IGNORECASE)
_COMPACT = re.compile(r"(?:1[89]|2[01])\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def are_dates(cells: Sequence[str]) -> bool:
    """Whether most are dates, or all are numbers such as 20210503."""
    sample = cells[:100]
    return 2 * sum(map(is_date, sample)) > len(sample) or all(map(_COMPACT.fullmatch, sample))


def read_dates(cells: Sequence[str]) -> np.ndarray:
    """As datetime64. Times with offsets are put on the clock of the earliest."""
    known = [is_date(x) or bool(_COMPACT.fullmatch(x)) for x in cells]
    texts = pd.Series(_with_years_first(cells), dtype=object).where(known)
    day_ends = texts.str.contains(_MIDNIGHT, na=False)
    texts = texts.str.replace(_MIDNIGHT, "00:00", regex=True)
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    worded = dates.isna() & texts.str.contains(f"(?i){_MONTH}|:", na=False)
    if worded.any():
        dates[worded] = pd.to_datetime(texts[worded], format="mixed", errors="coerce", utc=True)
    if dates.isna().any():
        k = int(dates.isna().argmax())
        raise EntryError(f"'{cells[k][:40]}' is not a date. Write one as 2021-05-03.", k)
    dates[day_ends] += pd.Timedelta(days=1)
    zone = pd.Timestamp(texts[dates.argmin()]).tz
    return dates.dt.tz_convert(zone).dt.tz_localize(None).to_numpy("datetime64[us]")


def spelled(dates: np.ndarray | np.datetime64) -> np.ndarray:
    """In ISO 8601, with the time of day if any of them has one."""
    seconds = (dates + np.timedelta64(500, "ms")).astype("datetime64[s]")
    is_daily = (seconds == seconds.astype("datetime64[D]")).all()
    return np.datetime_as_string(seconds, "D" if is_daily else "s")


def dates_at(start: str, days: np.ndarray) -> np.ndarray:
    return np.datetime64(start, "us") + np.rint(days * 864e8).astype("timedelta64[us]")


def _with_years_first(cells: Sequence[str]) -> list[str]:
    texts = [_monday(x) if re.fullmatch(_WEEK, x) else x for x in cells]
    found = {k: x for k, cell in enumerate(cells) if (x := re.match(_YEAR_LAST, cell))}
    day, month = (1, 3) if found and _is_day_first(found) else (3, 1)
    for k, x in found.items():
        year = x[4] if len(x[4]) == 4 else ("19" if x[4] >= "69" else "20") + x[4]
        texts[k] = f"{year}-{x[month]:0>2}-{x[day]:0>2}{x.string[x.end() :].replace(',', '')}"
    return texts


def _monday(week: str) -> str:
    try:
        return date.fromisoformat(week).isoformat()
    except ValueError:
        return week


def _is_day_first(found: dict[int, re.Match]) -> bool:
    """A number over 12 settles it. With points between the numbers, the day comes first."""
    rows, matches = list(found), list(found.values())
    first, second, year = np.array([x.group(1, 3, 4) for x in matches], int).T
    if year.max() < 100 and len(set(year)) > len(set(first)):
        cause = "may begin or end with its year"
        raise EntryError(f"'{matches[0][0]}' {cause}. Write it as 2021-05-03.", rows[0])
    if first.max() > 12 and second.max() > 12:
        one, other = matches[first.argmax()][0], matches[second.argmax()][0]
        cause = f"'{other}' has its month first, but '{one}' its day."
        raise EntryError(cause, rows[second.argmax()])
    if max(first.max(), second.max()) <= 12 and matches[0][2] != "." and any(first != second):
        k = (first != second).argmax()
        raise EntryError(
            f"'{matches[k][0]}' may have its day or its month first, and no other date settles "
            "it. Write dates as 2021-05-03.",
            rows[k],
        )
    return bool(second.max() <= 12)
