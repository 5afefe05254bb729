"""Files of points (t, m), and reference tables, which add V."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables.headers import by_line
from mfcp_compiler.tables.laws import checked_points
from mfcp_compiler.tables.sheet import Sheet

_HEADER_ROWS = 50


def read_points(
    path: str | Path, states: Sequence[str], horizon: float, in_heads: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """t (n,) and m (n, d), from the columns t and m[NAME] or NAME. Others are ignored."""
    return _read(path, states, horizon, in_heads, [])[:2]


def read_reference(
    path: str | Path,
    states: Sequence[str],
    horizon: float,
    in_heads: bool = False,
    by_state: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """t (n,), m (n, d), and V (n,) or, `by_state`, a game's U (n, d)."""
    wanted = [[f"U[{state}]"] for state in states] if by_state else [["V", "value"]]
    t, m, rest = _read(path, states, horizon, in_heads, wanted)
    return t, m, rest if by_state else rest[:, 0]


def read_left(path: str | Path, budgets: Sequence[str]) -> dict[str, np.ndarray]:
    """Those of the columns left[BUDGET] that a file of points has."""
    found = read_columns(path, [f"left[{name}]" for name in budgets])
    return {name: found[key] for name in budgets if (key := f"left[{name}]") in found}


def read_columns(path: str | Path, headers: Collection[str]) -> dict[str, np.ndarray]:
    """Those of these columns that a file of points has."""
    if not headers:
        return {}
    cells = {_bare(cell).casefold() for cell in Sheet.read(path).cells[:_HEADER_ROWS].flat}
    given = [name for name in headers if _bare(name).casefold() in cells]
    return dict(zip(given, _table(path, [[name] for name in given])[1].T[1:], strict=True))


def read_schedule(path: str | Path, headers: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """t (n,), which rises, and the columns with these headers."""
    body, table = _table(path, [[header] for header in headers])
    if (falls := np.diff(table[:, 0]) <= 0).any():
        raise body.error(int(falls.argmax()) + 1, "t must rise from each row to the next.")
    return table[:, 0], table[:, 1:]


def _read(
    path: str | Path, states: Sequence[str], horizon: float, in_heads: bool, more: list[list[str]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    body, table = _table(path, [*([f"m[{state}]", state] for state in states), *more])
    t, m, rest = np.split(table, [1, len(states) + 1], axis=1)
    with by_line(body):
        return *checked_points(t[:, 0], m, states, horizon, in_heads), rest


def _table(path: str | Path, wanted: list[list[str]]) -> tuple[Sheet, np.ndarray]:
    """The rows below the header, and their numbers: t, and then each column by its spellings."""
    sheet = Sheet.read(path)
    wanted = [["t", "time"], *wanted]
    top = max(range(min(len(sheet), _HEADER_ROWS)), key=lambda k: _resemblance(sheet, k, wanted))
    header, body = sheet.cells[top], sheet[top + 1 :]
    columns = _columns(sheet[top : top + 1], wanted)
    body = body[(body.cells != header[None]).any(axis=1)]
    if not len(body):
        raise sheet.error(top, "there is no point below this header.")
    width = np.flatnonzero(header != "")[-1] + 1
    if (is_wider := (body.cells[:, width:] != "").any(axis=1)).any():
        row = int(is_wider.argmax())
        raise body.error(
            row,
            f"this row has {np.flatnonzero(body.cells[row] != '')[-1] + 1} cells, but the header "
            f"has {width}. With decimal commas, put ; between the cells.",
        )
    table = body.numbers(columns)
    if not (finite := np.isfinite(table).all(axis=1)).all():
        raise body.error(int(finite.argmin()), "a number is infinite.")
    return body, table


def _bare(name: str) -> str:
    return "".join(unicodedata.normalize("NFC", name).split()).removeprefix("'").replace('"', "")


def _resemblance(sheet: Sheet, row: int, wanted: list[list[str]]) -> tuple[bool, int]:
    cells = {_bare(cell).casefold() for cell in sheet.cells[row]}
    found = [any(_bare(name).casefold() in cells for name in names) for names in wanted]
    return found[0], sum(found)


def _columns(header: Sheet, wanted: list[list[str]]) -> list[int]:
    """Each column by its first spelling in the header. Case counts only if it must."""
    exact, folded = defaultdict(list), defaultdict(list)
    names = {_bare(name) for spellings in wanted for name in spellings}
    for k, cell in enumerate(map(_bare, header.cells[0])):
        exact[cell].append(k)
        if cell not in names:
            folded[cell.casefold()].append(k)
    columns: dict[int, str] = {}
    for spellings in wanted:
        matches = [exact[_bare(x)] for x in spellings] + [
            folded[_bare(x).casefold()] for x in spellings
        ]
        found = next(filter(None, matches), None)
        if found is None:
            raise _missing(header, spellings[0], wanted)
        if len(found) > 1 or found[0] in columns:
            raise header.error(0, f"it is not clear which column is {spellings[0]}. Rename one.")
        columns[found[0]] = spellings[0]
    return list(columns)


def _missing(header: Sheet, name: str, wanted: list[list[str]]) -> ProblemError:
    names = [spellings[0] for spellings in wanted]
    shown = names if len(names) < 8 else [*names[:3], "…", *names[-2:]]
    return header.error(0, f"no column is headed {name}. The header needs {', '.join(shown)}.")
