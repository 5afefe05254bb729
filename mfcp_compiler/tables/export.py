"""Columns written as CSV."""

import csv
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(
    target: str | Path | TextIO, columns: Mapping[str, Iterable[Any]], header: bool = True
) -> None:
    """Numbers keep every digit. Text that a spreadsheet would run is marked as text with a '."""
    if isinstance(target, str | Path):
        with Path(target).open("w", encoding="utf-8", newline="") as file:
            return write_csv(file, columns)
    values = [np.asarray(x).tolist() if hasattr(x, "shape") else x for x in columns.values()]
    rows = itertools.chain([columns] * header, zip(*values, strict=True))
    csv.writer(target, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
