"""Where a sheet's titles end, which row is its header, and which column a name means."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mfcp_compiler.errors import EntryError, nearest
from mfcp_compiler.tables.labels import Axis, are_counted, folded, whole
from mfcp_compiler.tables.numerals import is_missing
from mfcp_compiler.tables.sheet import Sheet, is_value

TOP = 200
"""The rows among which a header is sought."""
_TITLES = 8
_COUNTER = re.compile(r"|unnamed: 0|((link|edge|row)[ _]?)?(id|no\.?|#)", re.IGNORECASE)
_TOTAL = {"total", "totals", "sum", "grand total"}


def headed(
    sheet: Sheet,
    wanted: Sequence[str | None] = (),
    rows: int | None = None,
    across: Axis | None = None,
) -> Sheet:
    """Less its titles. `wanted` are names in the header, and `rows` how many are due below it.

    `across` is what the header may label.
    """
    if sheet.header:
        return sheet
    first, names = _first_values(sheet), {folded(x) for x in wanted if x is not None}
    while first and _is_faulty_data(sheet, first - 1):
        first -= 1
    for k, row in enumerate(sheet.cells[:TOP] if names else ()):
        if names <= set(map(folded, row)):
            return sheet.under(k, max(k + 1, first))
    body = sheet[first:]
    words = [len(set(row[body.filled]) - {""}) for row in sheet.cells[:first]]
    best = max(range(first), key=lambda k: (words[k], k), default=None)
    is_full = best is not None and words[best] >= max(2, len(body.filled) - 1)
    last = [x for x in body.cells[0] if x][-len(across.names) :] if across and across.names else []
    is_named = across and last and across.matches(last) == across.size
    may_be_header = not is_full and len(body) not in (1, rows)
    if may_be_header and (is_named or _is_header_of_numbers(body, rows)):
        return body.under(0, 1)
    if best is None or (words[best] == 1 < len(body.filled) and sheet.cells[best, 0]):
        return body
    return sheet.under(best, first)


def column_named(sheet: Sheet, name: str) -> int:
    header = Axis("the columns", names=sheet.header)
    if (k := header.find(name)) is None or sheet.header.count(sheet.header[k]) > 1:
        if folded(name) in map(folded, sheet.header):
            raise sheet.error(None, f"several columns are headed '{name}'. Rename one.")
        remedy = nearest(name, filter(None, sheet.header)) or "The file has no header."
        raise sheet.error(None, f"no column is headed '{name}'. {remedy}")
    return k


def only_column(sheet: Sheet, columns: Sequence[int], key: str) -> int:
    if len(columns) == 1:
        return columns[0]
    if not columns:
        raise sheet.error(None, "a column of numbers is missing.")
    shown = ", ".join(map(sheet.title, columns[:8])) + ", …" * (len(columns) > 8)
    remedy = f'{"Choose" if sheet.header else "Add a header, and choose"} with {key} = "...".'
    raise sheet.error(None, f"one column is due, but these could be meant: {shown}. {remedy}")


def without_counter(sheet: Sheet) -> list[int]:
    """The filled columns, less a first one that only numbers the rows, as pandas and R write."""
    first, *rest = sheet.filled
    is_cornered = (
        sheet.header and _COUNTER.fullmatch(sheet.header[first]) and rest and sheet.header[rest[0]]
    )
    is_whole = all(whole(x) is not None for x in sheet.cells[:TOP, first])
    is_distinct = len(set(sheet.cells[:, first])) == len(sheet)
    return rest if is_cornered and is_whole and is_distinct else sheet.filled


def is_total(cell: str, axis: Axis | None = None) -> bool:
    return folded(cell) in _TOTAL and not (axis and axis.matches([cell]))


def without_total(sheet: Sheet, axis: Axis | None = None) -> Sheet:
    is_last = len(sheet) > 1 and any(is_total(cell, axis) for cell in sheet.cells[-1])
    return sheet[:-1] if is_last else sheet


def detached(sheet: Sheet) -> int:
    """The first of a few last rows that the only blank line parts from the rest, or else 0."""
    gaps = np.flatnonzero(np.diff(sheet.lines) > 1) + 1
    is_tail = len(gaps) == 1 and len(sheet) - gaps[0] <= min(3, gaps[0] - 1)
    return int(gaps[0]) if is_tail else 0


@contextmanager
def by_line(sheet: Sheet, per_row: int = 1) -> Iterator[None]:
    """Give the line of an entry at fault. With none in each row, they are the header's."""
    try:
        yield
    except EntryError as error:
        raise sheet.error(error.entry // per_row if per_row else None, error.cause) from None


def has_values(row: np.ndarray) -> bool:
    """A row of nothing but NA has them, too. A header with a region called NA does not."""
    cells = [cell for cell in row if cell]
    return any(map(is_value, cells)) or all(map(is_missing, cells[1:] or cells))


def _first_values(sheet: Sheet) -> int:
    """The first row with values that is no title, such as `Year, 2024`."""
    top = sheet.cells[:TOP]
    valued, widths = np.array(list(map(has_values, top))), (top != "").sum(axis=1)
    if not valued.any():
        raise sheet.error(0, "there is no row of plain numbers.")
    width, last = widths[valued][-1], np.flatnonzero(valued)[-1]
    is_header = ~valued & (widths >= max(width - 1, min(width, 2)))
    for k in np.flatnonzero(valued)[:-1]:
        is_worded, is_narrow = bool(top[k, 0]) and not is_value(top[k, 0]), widths[k] < width
        follows = is_header[k : min(last, _TITLES)].any() and (is_worded or is_narrow)
        if is_header[:k].any() or not (follows or (is_worded and is_narrow and widths[k] < 3)):
            return int(k)
    return int(last)


def _is_faulty_data(sheet: Sheet, row: int) -> bool:
    """Whether a row just above the numbers is labelled as they are, and only lacks its own."""
    body, cells = sheet[row + 1 :], sheet.cells[row]
    worded = [k for k in body.filled if k not in body.numeric]
    if not worded or not cells[worded[0]] or not all(cells[k] for k in worded[:2]):
        return False
    recurs = len(worded) > 1 and not set(cells[worded[:2]]).isdisjoint(body.cells[:, worded].flat)
    above = (sheet.cells[:row] != "").sum(axis=1).max(initial=0)
    is_junk = all(is_missing(x) or not re.search(r"[^\W\d]", x) for x in cells[body.numeric])
    return recurs or (is_junk and above >= max(2, len(body.filled) - 1))


def _is_header_of_numbers(body: Sheet, rows: int | None) -> bool:
    """Whether the first row labels the columns, as `age,0,1,2,84+` or `region,2020,2021` does."""
    (corner, *cells), (label, *below) = body.cells[:2, body.filled]
    if not cells or not corner:
        return bool(cells and label)
    if set(map(folded, cells)) == set(map(folded, body.cells[1:, body.filled[0]])):
        return not is_value(corner)
    if not is_value(corner):
        return is_value(label) or (_are_years(cells) and not _are_years(below))
    labels = [corner, *filter(None, cells)]
    is_open_ended = not is_value(labels[-1]) and are_counted(labels[:-1])
    is_counted = are_counted(labels, (0, 1) if len(labels) > 2 else (0,))
    return len(body) - 1 == rows and (is_open_ended or is_counted)


def _are_years(cells: Sequence[str]) -> bool:
    values = list(filter(is_value, cells))
    return bool(values) and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in values)
