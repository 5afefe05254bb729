"""A time series from a table."""

import re
from typing import NamedTuple

import numpy as np

from mfcp_compiler.tables.dates import CLOCK, are_dates, read_dates
from mfcp_compiler.tables.headers import (
    by_line,
    column_named,
    headed,
    only_column,
    without_counter,
    without_total,
)
from mfcp_compiler.tables.long_tables import require_distinct
from mfcp_compiler.tables.sheet import Sheet

_TIME = re.compile(
    r"(t|time|date|(second|minute|hour|day|week|month|quarter|year|period|step)s?)"
    r"([ _.]?(number|no|index))?( *[(\[].*)?",
    re.IGNORECASE,
)


class Timed(NamedTuple):
    times: np.ndarray
    """Ascending: numbers, or datetime64."""
    values: np.ndarray
    what: str


def read_series(sheet: Sheet, time: str | None = None, column: str | None = None) -> Timed:
    sheet = without_total(headed(sheet, [time, column]))
    if len(sheet.filled) < 2:
        raise sheet.error(0, "a time series needs a column of times beside its values.")
    chosen = None if column is None else column_named(sheet, column)
    clock = _time_column(sheet, chosen) if time is None else column_named(sheet, time)
    if chosen is None:
        others = [k for k in without_counter(sheet) if k not in (clock, _hours(sheet))]
        chosen = only_column(sheet, [k for k in others if k in sheet.numeric] or others, "column")
    times, values = _times(sheet, clock), sheet.numbers([chosen])[:, 0]
    order = np.argsort(times)
    what = f"{len(times):,} values from the column {sheet.title(chosen)}"
    return Timed(times[order], values[order], f"{what}, at the times in {sheet.title(clock)}")


def _time_column(sheet: Sheet, chosen: int | None) -> int:
    """The one with dates, or else the one whose header names a time, or else the first."""
    columns = [k for k in sheet.filled if k != chosen]
    dated = [k for k in columns if are_dates(sheet.cells[:, k].tolist())]
    named = [k for k in columns if sheet.header and _TIME.fullmatch(sheet.header[k])]
    plain = [k for k in named if sheet.header[k].casefold() in ("t", "time")]
    plain = [k for k in plain if k in sheet.numeric and not dated[1:]]
    if found := plain or dated or named:
        is_first_of_two = len(sheet.filled) == 2 and found == sheet.filled
        return only_column(sheet, found[:1] if is_first_of_two else found, "time")
    counted = [k for k in without_counter(sheet) if k != chosen]
    return (counted if len(counted) > (chosen is None) else columns)[0]


def _hours(sheet: Sheet) -> int | None:
    """The column of times of day, which go with the dates in another."""
    return next(
        (k for k in sheet.filled if re.fullmatch(CLOCK, f" {sheet.cells[0, k]}", re.I)), None
    )


def _times(sheet: Sheet, column: int) -> np.ndarray:
    """Dates may come in any order. Numbers that neither rise nor fall are likely no times."""
    cells = sheet.cells[:, column]
    if (hours := _hours(sheet)) not in (None, column):
        cells = cells + " " + sheet.cells[:, hours]
    if are_dates(cells.tolist()) or column not in sheet.numeric:
        with by_line(sheet):
            times = read_dates(cells.tolist())
    else:
        times = sheet.numbers([column])[:, 0]
        rises = np.sign(np.diff(times))
        if (turns := rises * rises[:1] < 0).any():
            k = int(turns.argmax())
            raise sheet.error(
                k + 1,
                f"the time {cells[k + 1]} follows {cells[k]}. Put the rows in order, or name the "
                'column of times with time = "...".',
            )
    require_distinct(sheet, cells[:, None], times)
    return times
