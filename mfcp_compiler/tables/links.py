"""A list of links: the edges of a graph, one a row, with numbers on them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables.headers import (
    TOP,
    detached,
    has_values,
    headed,
    without_counter,
    without_total,
)
from mfcp_compiler.tables.labels import Axis, folded, names_in
from mfcp_compiler.tables.long_tables import ENDS, end_columns, located, require_distinct
from mfcp_compiler.tables.sheet import Sheet
from mfcp_compiler.tables.summary import Summary


class Links(NamedTuple):
    states: tuple[str, ...]
    ends: np.ndarray  # (E, 2), in lexical order
    columns: dict[str, np.ndarray | str]
    """Each (E,), or else why it cannot be read, which matters only if a formula uses it."""
    summary: Summary


def read_links(sheet: Sheet, states: Axis | None, names: Sequence[str | None]) -> Links:
    """`names` are those of the two columns of ends. A link from a state to itself moves nothing."""
    sheet = _headed(sheet, states, names)
    ends = end_columns(sheet, names)
    sheet = sheet if all(sheet.cells[-1, ends]) else without_total(sheet)
    cells = sheet.cells[:, ends]
    if (tail := detached(sheet)) and set(cells[tail:].flat).isdisjoint(cells[:tail].flat):
        raise sheet.error(tail, "this may be a link or a note. Remove it, or the blank line above.")
    if states is None:
        found = tuple(names_in([x for x in cells.flat if x]))
        states = Axis("the states", len(found), found)
    places = located(sheet, cells, [states] * 2)
    codes = places @ [states.size, 1]
    require_distinct(sheet, cells, codes)
    rows = np.flatnonzero(places[:, 0] != places[:, 1])
    if not len(rows):
        raise sheet.error(0, "no link joins two states, so nothing can move.")
    order = np.argsort(codes[rows])
    others = [k for k in without_counter(sheet) if k not in ends]
    columns: dict[str, np.ndarray | str] = {}
    for k in others if sheet.header else ():
        name = re.sub(r"\W+", "_", sheet.header[k]).strip("_")
        try:
            if name in columns:
                raise sheet.error(None, f"several columns are headed '{name}'. Rename one.")
            columns[name] = sheet[rows].numbers([k])[order, 0]
        except ProblemError as error:
            columns[name] = str(error)
    columns = {name: x for name, x in columns.items() if name.isidentifier()}
    what = f"{len(rows):,} links from the column {sheet.title(ends[0])} to {sheet.title(ends[1])}"
    what += f", less {loops} from a state to itself" if (loops := len(sheet) - len(rows)) else ""
    usable = [name for name, x in columns.items() if not isinstance(x, str)]
    what += f"; on them: {', '.join(usable)}" if usable else ""
    summary = Summary((len(rows), len(usable)), what, (states.names,) * bool(states.names))
    return Links(states.names, places[rows[order]], columns, summary)


def _headed(sheet: Sheet, states: Axis | None, names: Sequence[str | None]) -> Sheet:
    """With no number in the file, only its words can show whether the first row is a link."""
    wide = (sheet.cells[:TOP] != "").sum(axis=1) > 1
    if sheet.header or 3 * sum(map(has_values, sheet.cells[:TOP][wide])) >= wide.sum() > 0:
        return headed(sheet, names)
    wanted = {folded(x) for x in names if x is not None}
    for k, row in enumerate(sheet.cells[:TOP]):
        words = set(map(folded, row))
        if wanted <= words if wanted else any(set(ends) <= words for ends in ENDS):
            return sheet.under(k, k + 1)
    sheet = sheet[int(wide.argmax()) :]
    first = sheet.cells[0, sheet.filled[:2]].tolist()
    below = Axis("", names=tuple(names_in(sheet.cells[1:, sheet.filled[:2]].ravel().tolist())))
    if wanted or (states and states.names and not states.matches(first)):
        return sheet.under(0, 1)
    if len(sheet) > 1 and not (states and states.names) and not below.matches(first):
        raise sheet.error(
            0, 'this may be a header or a link. Head the columns from,to, or give from = "...".'
        )
    return sheet
