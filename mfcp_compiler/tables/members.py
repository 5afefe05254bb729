"""The names of states, or of the members of an index, from a file's labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mfcp_compiler.tables.headers import (
    TOP,
    column_named,
    detached,
    has_values,
    headed,
    without_total,
)
from mfcp_compiler.tables.labels import folded, whole
from mfcp_compiler.tables.long_tables import require_distinct
from mfcp_compiler.tables.sheet import Sheet, is_value
from mfcp_compiler.tables.summary import Summary

_HEADINGS: tuple[str, ...] = (
    "name",
    "label",
    "id",
    "code",
    "state",
    "member",
    "node",
    "group",
    "age",
)
_HEADINGS += ("town", "city", "region", "country", "county", "location", "zone", "category")


def read_names(sheet: Sheet, key: str, column: str | None) -> tuple[list[str], Summary]:
    """Of the rows, or else of the columns. `key` is what they are to name."""
    doubts: tuple[str, ...] = ()
    if sheet.header or (len(sheet.filled) > 1 and any(map(has_values, sheet.cells[1:TOP]))):
        sheet = without_total(headed(sheet, [column]))
    elif len(sheet) == 1:
        return _named(sheet.cells[0, sheet.filled].tolist(), "its one row")
    else:
        sheet, doubts = _headed_words(sheet, key, column)
    k = _label_column(sheet) if column is None else column_named(sheet, column)
    if k is None:
        if not sheet.header:
            raise sheet.error(0, "the file has no labels to take names from.")
        return _named([sheet.header[n] for n in sheet.filled], "its header")
    cells = sheet.cells[:, k]
    if not all(cells):
        raise sheet.error(int((cells == "").argmax()), "a name is missing.")
    require_distinct(sheet, cells[:, None], np.array(list(map(folded, cells))))
    if len(sheet.filled) == 1 and (tail := detached(sheet)):
        raise sheet.error(tail, "this may be a name or a note. Remove it, or the blank line above.")
    names, summary = _named(cells.tolist(), f"the column {sheet.title(k)}")
    return names, replace(summary, doubts=doubts)


def _named(cells: Sequence[str], where: str) -> tuple[list[str], Summary]:
    names = [" ".join(x.split()) if whole(x) is None or x.isdecimal() else folded(x) for x in cells]
    return names, Summary((len(names),), f"{len(names):,} names from {where}", (tuple(names),))


def _label_column(sheet: Sheet) -> int | None:
    """The first with words that all differ, or else the first if it holds whole numbers."""
    worded = [k for k in sheet.filled if k not in sheet.numeric]
    distinct = [k for k in worded if len(set(sheet.cells[:, k])) == len(sheet)]
    first = sheet.cells[:, sheet.filled[0]]
    is_whole = all(whole(x) is not None for x in first if is_value(x))
    is_across = len(sheet) in (1, len(sheet.filled)) and sheet.header and all(sheet.header)
    numbered = sheet.filled[:1] if is_whole and not is_across else []
    return next(iter(distinct or worded or numbered), None)


def _headed_words(sheet: Sheet, key: str, column: str | None) -> tuple[Sheet, tuple[str, ...]]:
    """Among words alone, a header is known only by its word. A guess comes with its doubt."""
    sheet = sheet[int(((sheet.cells != "").sum(axis=1) >= min(2, len(sheet.filled))).argmax()) :]
    known = {_singular(x) for x in (*_HEADINGS, key, Path(sheet.name).stem)}
    for k, row in enumerate(sheet.cells[: min(8, len(sheet) - 1)]):
        words = [list(map(_singular, re.split("[ _]", x))) for x in row]
        is_known = any(set(x) <= known or (x[-1] in _HEADINGS[:4] and not k) for x in words)
        if folded(column) in map(folded, row) if column else is_known and (k == 0 or len(row) > 1):
            return sheet.under(k, k + 1), ()
    first, *rest = sheet.cells[:, sheet.filled[0]]
    if column or (
        rest and (first.islower() or first == "0") and all(x[:1].isupper() for x in rest)
    ):
        return sheet.under(0, 1), ()
    doubt = (
        f"{sheet.name}:{sheet.lines[0]}: '{first}' is taken as a name. If it is a header, give "
        f'column = "{first}". If not, add the header `name`.'
    )
    return sheet, (doubt,) * (not is_value(first))


def _singular(word: str) -> str:
    word = folded(word)
    return word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s")
