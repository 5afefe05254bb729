"""An array from a long table, such as `from,to,value`: one entry a row."""

import math
import re
from collections.abc import Sequence

import numpy as np

from mfcp_compiler.tables.headers import (
    TOP,
    by_line,
    column_named,
    only_column,
    without_counter,
)
from mfcp_compiler.tables.labels import Axis, folded, whole
from mfcp_compiler.tables.matrices import Subscript
from mfcp_compiler.tables.numerals import is_missing
from mfcp_compiler.tables.sheet import Sheet
from mfcp_compiler.tables.summary import Summary

ENDS = (("from", "to"), ("source", "target"), ("origin", "destination"))
_SHORT_ENDS = (("i", "j"), ("row", "col"), ("o", "d"), ("u", "v"), ("src", "dst"), ("var1", "var2"))
MOST_ENTRIES = 25_000_000


def end_columns(sheet: Sheet, names: Sequence[str | None], count: int = 2) -> list[int]:
    """Those that are named, or headed as `from` and `to` are, or else the first."""
    header = list(map(folded, sheet.header))
    known = next((ends for ends in ENDS if set(ends) <= set(header)), None)
    names = known if known and count == 2 and not any(names) else names
    given = [None if name is None else column_named(sheet, name) for name in names]
    given += [None] * (count - len(given))
    rest = [k for k in without_counter(sheet) if k not in given]
    if len(rest) < given.count(None):
        raise sheet.error(None, f"{count} columns of labels are due.")
    ends = [rest.pop(0) if k is None else k for k in given]
    return ends[::-1] if not any(names) and _head_ends(sheet, ends[::-1]) else ends


def is_long(sheet: Sheet, over: Sequence[Subscript]) -> bool:
    """Whether a headed sheet has two columns of labels, and is not the matrix that is due."""
    columns = without_counter(sheet)
    if len(columns) > 2 and any(set(x) <= set(map(folded, sheet.header)) for x in ENDS):
        return not over[1].axis().matches(sheet.header)
    if len(columns) < 3 or not all(_holds_labels(sheet, k) for k in columns[:2]):
        return False
    if over[1].axis().matches(sheet.header) == over[1].size:
        return False
    if _head_ends(sheet, columns[:2]) or _head_ends(sheet, columns[1::-1]):
        return True
    rows, across = (x.size for x in over)
    if columns[1] not in sheet.numeric:
        first, second = (set(map(folded, sheet.cells[:, k])) for k in columns[:2])
        return len(first) < len(sheet) > len(second) or len(columns) - 2 == 1 != across
    fits = rows in (None, len(sheet), len(sheet) - 1) and across in (None, *_widths(sheet))
    return len(columns) == 3 and not fits and (bool(sheet.header) or across not in (2, 3))


def read_long(
    sheet: Sheet, over: Sequence[Subscript], ends: Sequence[str | None], column: str | None
) -> tuple[np.ndarray, Summary]:
    """An entry that has no row is 0."""
    labelled = end_columns(sheet, ends, len(over))
    others = [k for k in without_counter(sheet) if k in sheet.numeric and k not in labelled]
    k = only_column(sheet, others, "column") if column is None else column_named(sheet, column)
    cells = sheet.cells[:, labelled]
    axes = [x.axis(list(set(labels))) for x, labels in zip(over, cells.T, strict=True)]
    places = located(sheet, cells, axes)
    shape = tuple(x.size or int(n) + 1 for x, n in zip(axes, places.max(axis=0), strict=True))
    if math.prod(shape) > MOST_ENTRIES:
        raise sheet.error(None, f"this array has more than {MOST_ENTRIES:,} entries, the limit.")
    require_distinct(sheet, cells, np.ravel_multi_index(tuple(places.T), shape))
    values = np.zeros(shape)
    values[tuple(places.T)] = sheet.numbers([k])[:, 0]
    what = f"{' x '.join(map(str, shape))} values from the column {sheet.title(k)} of a long table"
    if absent := values.size - len(sheet):
        what += f", of which {absent:,} have no row and are 0"
    firsts = (np.unique(x, return_index=True)[1] for x in places.T)
    labels = tuple(tuple(x[first]) for x, first in zip(cells.T, firsts, strict=True))
    return values, Summary(shape, what, labels)


def located(sheet: Sheet, cells: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """The place of each label, (rows, len(axes)). Columns of one range are read together."""
    if (blank := (cells == "").any(axis=1)).any():
        raise sheet.error(int(blank.argmax()), "a label is missing.")
    words = [x for x in set(cells.flat) if whole(x) is None]
    if len(words) == 1 and is_missing(words[0]):
        raise sheet.error(int((cells == words[0]).any(axis=1).argmax()), "a label is missing.")
    places = np.empty(cells.shape, int)
    for axis in dict.fromkeys(axes):
        columns = [k for k, other in enumerate(axes) if other is axis]
        with by_line(sheet, len(columns)):
            found = axis.locate(cells[:, columns].ravel().tolist())
        places[:, columns] = found.reshape(len(cells), -1)
    return places


def require_distinct(sheet: Sheet, cells: np.ndarray, codes: np.ndarray) -> None:
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    if len(again := np.flatnonzero(first[inverse] != np.arange(len(codes)))):
        row, earlier = int(again[0]), sheet.lines[first[inverse[again[0]]]]
        raise sheet.error(row, f"{', '.join(cells[row])} was given on line {earlier} already.")


def _head_ends(sheet: Sheet, columns: Sequence[int]) -> bool:
    """Whether two columns are headed as `from_zone` and `to_zone` are."""
    if not sheet.header or len(columns) != 2:
        return False
    one, other = (re.split(r"[\W_]+", folded(sheet.header[k])) for k in columns)
    return any(a in one and b in other for a, b in (*ENDS, *_SHORT_ENDS))


def _holds_labels(sheet: Sheet, column: int) -> bool:
    cells = sheet.cells[:TOP, column]
    numbers = [x for x in cells if x[-1:].isdigit()]
    return column not in sheet.numeric or all(whole(x) is not None for x in numbers)


def _widths(sheet: Sheet) -> tuple[int, int]:
    return len(sheet.numeric), len(sheet.numeric) - 1
