"""A list or a matrix from a table, with each value in the place that its labels name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfcp_compiler.tables.headers import (
    by_line,
    column_named,
    headed,
    is_total,
    only_column,
    without_total,
)
from mfcp_compiler.tables.labels import Axis, are_counted, folded, whole
from mfcp_compiler.tables.sheet import Sheet, is_value
from mfcp_compiler.tables.summary import Summary, listed


class Subscript(NamedTuple):
    """What the formulas say of one axis of an array."""

    axes: tuple[Axis, ...]
    """Its range. If that is not known, one with no names and then each that has some."""
    size: int | None = None
    """None unless an index runs over the whole of it."""

    def axis(self, labels: Sequence[str] = ()) -> Axis:
        """If the range is not known, the one that most of the labels name."""
        best = max(self.axes, key=lambda axis: axis.matches(labels))
        return best if 2 * best.matches(labels) > len(labels) else self.axes[0]


class _Side(NamedTuple):
    labels: list[str]
    axis: Axis
    places: np.ndarray | None


def read_list(sheet: Sheet, over: Subscript, column: str | None) -> tuple[np.ndarray, Summary]:
    """One column, or one row."""
    sheet = without_total(headed(sheet, [column], over.size, over.axis()), over.axis())
    if column is None and len(sheet) == 2 < len(sheet.filled) == over.size:
        sheet = sheet.under(0, 1) if are_counted(list(sheet.cells[0, sheet.filled])) else sheet
    if column is None and len(sheet) == 1 and over.size != 1:
        columns = _value_columns(sheet, over)
        values, side = sheet.numbers(columns)[0], _across(sheet, columns, over)
        what = f"{len(values)} values from one row"
    else:
        k = _listed_column(sheet, over) if column is None else column_named(sheet, column)
        values, side = sheet.numbers([k])[:, 0], _down(sheet, [k], over)
        what = f"{len(values)} values from the column {sheet.title(k)}"
    _require_size(sheet, len(values), over, "values")
    return _arranged(sheet, values, [side], what)


def read_matrix(sheet: Sheet, over: Sequence[Subscript]) -> tuple[np.ndarray, Summary]:
    """If rows and columns have one range, those without labels follow the others."""
    sheet = without_total(headed(sheet, (), over[0].size, over[1].axis()), over[0].axis())
    columns = _value_columns(sheet, over[1])
    values = sheet.numbers(columns)
    rows = _down(sheet, columns, over[0])
    across = _across(sheet, columns, over[1], rows)
    _require_size(sheet, len(sheet), over[0], "rows")
    _require_size(sheet, len(columns), over[1], "columns of numbers")
    is_known = over[0].size and over[1].size
    is_alike = rows.axis.names == across.axis.names if is_known else over[0] == over[1]
    is_alike &= len(sheet) == len(columns) and bool(is_known or not (rows.labels and across.labels))
    if is_alike:
        is_worded = across.places is not None and not are_counted(across.labels)
        is_counter = is_worded and not rows.axis.names and rows.labels in _counters(len(sheet))
        places = across.places if rows.places is None or is_counter else rows.places
        rows = rows._replace(places=places)
        across = across._replace(places=places if across.places is None else across.places)
    return _arranged(sheet, values, [rows, across], "a {} x {} matrix".format(*values.shape))


def _listed_column(sheet: Sheet, over: Subscript) -> int:
    columns = sheet.numeric or sheet.filled[-1:]
    while len(columns) > 1 and _are_labels(sheet, columns[0], over):
        columns = columns[1:]
    is_bare = not sheet.header and sheet.delimiter == "," and len(sheet.filled) == 2
    if is_bare and all(x.lstrip("-").isdecimal() for x in sheet.cells[:, sheet.filled].flat):
        raise sheet.error(
            0, "these may be labels and values, or one column with decimal commas. Add a header."
        )
    return only_column(sheet, columns, "column")


def _value_columns(sheet: Sheet, over: Subscript) -> list[int]:
    columns = sheet.numeric or sheet.filled
    if sheet.header and len(columns) > 1 and is_total(sheet.header[columns[-1]], over.axis()):
        columns = columns[:-1]
    if over.size is None:
        is_cornered = sheet.header and not sheet.header[columns[0]] and len(columns) > 1
        columns = columns[1:] if is_cornered else columns
    elif len(sheet) > 1:
        while len(columns) > over.size and _are_labels(sheet, columns[0], over):
            columns = columns[1:]
    return list(range(columns[0], columns[-1] + 1))


def _are_labels(sheet: Sheet, column: int, over: Subscript) -> bool:
    """Of a column of numbers that is one too many: 2, 0, 1, or 0, 5, 10, 15+."""
    cells = sheet.cells[:, column].tolist()
    if (sheet.header and not sheet.header[column]) or over.axis(cells).matches(cells) == len(cells):
        return True
    numbers = [whole(x) for x in cells if is_value(x)]
    if None in numbers or len(set(cells)) < len(cells) or not all(cells):
        return False
    is_beside_names = column + 1 in sheet.filled and column + 1 not in sheet.numeric
    is_repeated = set(map(folded, cells)) <= set(map(folded, sheet.header))
    is_first = column == sheet.filled[0] or not sheet.header or not sheet.header[column - 1]
    is_counted = are_counted(cells) or (len(numbers) == len(cells) - 1 > 1)
    return is_beside_names or is_repeated or (is_first and is_counted)


def _down(sheet: Sheet, values: Sequence[int], over: Subscript) -> _Side:
    """The labels of the rows: of the other columns, the one that names the most."""
    header = Axis("the columns", names=sheet.header)

    def merit(k: int) -> tuple:
        cells = sheet.cells[:, k].tolist()
        axis, is_text = over.axis(cells), k not in sheet.numeric
        is_leading = k < values[0] and (is_text or _are_labels(sheet, k, over))
        is_key = is_leading and all(cells) and len(set(cells)) == len(cells)
        named: float = axis.matches(cells) if is_text or is_leading or k == sheet.filled[0] else 0
        is_counter = k == sheet.filled[0] and cells in _counters(len(cells))
        shuffles = is_key and not axis.names and not is_counter and are_counted(cells)
        named -= bool(named and is_counter and sheet.header and not sheet.header[k]) / 2
        return named, shuffles, is_key * header.matches(cells), is_key and is_text, is_key

    merits = {k: merit(k) for k in sheet.filled if k not in values}
    best = max(merits, key=merits.__getitem__, default=None)
    if best is None or not any(merits[best]):
        return _Side([], over.axis(), None)
    labels = sheet.cells[:, best].tolist()
    for k in (k for k, x in merits.items() if x[0] == merits[best][0] == len(labels)):
        if list(map(folded, sheet.cells[:, k])) != list(map(folded, labels)):
            both = f"the columns {sheet.title(best)} and {sheet.title(k)}"
            raise sheet.error(None, f"{both} both label the rows, and they differ. Remove one.")
    with by_line(sheet):
        return _Side(labels, axis := over.axis(labels), axis.order(labels))


def _counters(n: int) -> list[list[str]]:
    return [[str(k + first) for k in range(n)] for first in (0, 1)]


def _across(sheet: Sheet, columns: list[int], over: Subscript, rows: _Side | None = None) -> _Side:
    labels = [sheet.header[k] for k in columns] if sheet.header else []
    axis = over.axis(labels)
    if not labels or not all(labels):
        return _Side([], axis, None)
    with by_line(sheet, per_row=0):
        if rows and not axis.names and set(map(folded, labels)) == set(map(folded, rows.labels)):
            places = Axis("the rows' labels", names=tuple(rows.labels)).order(labels)
            return _Side(labels, axis, places if rows.places is None else rows.places[places])
        return _Side(labels, axis, axis.order(labels))


def _require_size(sheet: Sheet, count: int, over: Subscript, what: str) -> None:
    if over.size not in (None, count):
        where = f"from here to line {sheet.lines[-1]}" if len(sheet) > 1 else "here"
        title = over.axis().title
        raise sheet.error(0, f"{where} the {what} number {count}, but {title} {over.size}.")


def _arranged(
    sheet: Sheet, values: np.ndarray, sides: list[_Side], what: str
) -> tuple[np.ndarray, Summary]:
    labels, doubts = [], []
    for k, side in enumerate(sides):
        order = np.arange(values.shape[k]) if side.places is None else np.argsort(side.places)
        values = values.take(order, k)
        labels.append(tuple(side.labels[n] for n in order) if side.labels else ())
        is_worded = side.labels and not are_counted(side.labels)
        if is_worded and side.axis.names and not side.axis.matches(side.labels):
            doubts.append(
                f"no label in {sheet.name} ({listed(side.labels)}) is among {side.axis.title}, "
                "so they do not decide the order."
            )
    return values, Summary(values.shape, what, tuple(labels), doubts=tuple(dict.fromkeys(doubts)))
