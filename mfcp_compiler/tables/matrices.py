"""Parameters from CSV files: a list, a matrix, or a time series."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables.numerals import is_numeral
from mfcp_compiler.tables.sheet import Row, Sheet

_TOP = 200
_TOTAL = {"total", "totals", "sum"}


@dataclass(frozen=True)
class _Block:
    values: np.ndarray  # (rows, columns)
    row_labels: list[str]
    column_labels: list[str]


def read_array(path: str | Path, states: Sequence[str] = ()) -> np.ndarray:
    """One row or column is a list. Rows or columns labelled by the states take their order."""
    block = _block(Sheet.read(path, may_be_one_column=True))
    values = block.values
    for axis, labels in enumerate([block.row_labels, block.column_labels]):
        if labels and sorted(labels) == sorted(states):
            place = {label: k for k, label in enumerate(labels)}
            values = values.take([place[state] for state in states], axis)
        elif len(labels) == len(states) > 1 and set(labels) & set(states):
            stray = sorted(set(labels) ^ set(states))
            raise ProblemError(f"{path}: the labels and the states differ in {', '.join(stray)}.")
    return values.ravel() if 1 in values.shape else values


def read_series(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """Times and values. Time is the first column, unless the header calls the second one t."""
    block = _block(Sheet.read(path))
    if (width := block.values.shape[1]) != 2:
        raise ProblemError(f"{path}: a time series has two columns, t and its value, not {width}.")
    first, second = block.values.T
    is_time = [label.casefold() in ("t", "time") for label in block.column_labels]
    return (second, first) if is_time == [False, True] else (first, second)


def _block(sheet: Sheet) -> _Block:
    """The numbers, less titles, a header, a row of totals, and columns of labels or notes."""
    start = _first_numbers(sheet)
    rows, header = sheet.rows[start:], sheet.rows[start - 1].cells if start else []
    if len(rows) > 1 and not _TOTAL.isdisjoint(cell.casefold() for cell in rows[-1].cells):
        rows = rows[:-1]
    numeric = sorted({k for row in rows for k in _numeric(row)})
    if len(header) > numeric[-1] > numeric[0] and not header[numeric[0]] and header[numeric[1]]:
        numeric = numeric[1:]  # under an empty corner stand the rows' numbers
    columns = range(numeric[0], numeric[-1] + 1)
    labelled = [columns.start - 1] * (columns.start > 0) + [columns.stop]
    labels = ([row.cell(k) for row in rows] for k in labelled)
    if len(header) == len(columns):
        header = [""] * columns.start + header
    return _Block(
        sheet.numbers(rows, columns),
        next(filter(all, labels), []),
        header[columns.start : columns.stop],
    )


def _first_numbers(sheet: Sheet) -> int:
    """The first row with numbers that is neither a title such as `Year, 2024` nor a header."""
    found = [k for k, row in enumerate(sheet.rows[:_TOP]) if _numeric(row)]
    if not found:
        raise ProblemError(f"{sheet.path} has no row of numbers.")
    last = sheet.rows[found[-1]]
    for k in found[:-1]:
        row = sheet.rows[k]
        is_title = not is_numeral(row.cells[0]) and len(row.cells) < len(last.cells)
        if not (is_title or _is_positions(row, last)):
            return k
    return found[-1]


def _numeric(row: Row) -> list[int]:
    return [k for k, cell in enumerate(row.cells) if is_numeral(cell)]


def _is_positions(row: Row, below: Row) -> bool:
    """Whether a row is a corner and then 0, 1, 2 or 1, 2, 3, above rows with their own labels."""
    corner, *cells = row.cells
    counts = ([str(k + first) for k in range(len(cells))] for first in (0, 1))
    is_corner = not is_numeral(corner) and (is_numeral(below.cells[0]) or not corner)
    return is_corner and bool(below.cells[0]) and cells in counts
