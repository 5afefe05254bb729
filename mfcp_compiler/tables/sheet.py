"""A CSV file as a grid of text that knows its lines."""

import contextlib
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables.dates import is_date
from mfcp_compiler.tables.delimiters import Content, delimiter_of
from mfcp_compiler.tables.numerals import Notation, is_missing, is_numeral

CSV_BYTES = 2**28
_COMMENT = re.compile("#|```")
_NOTE = re.compile(
    r"[*©]|(data )?(sources?|notes?|quelle|fuente|(last )?updated) ?:", re.IGNORECASE
)
_SAMPLE = 100


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1) if path.stat().st_size <= limit else None
    except OSError as error:
        raise ProblemError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise ProblemError(
            f"{path} is not UTF-8 text. Save it as UTF-8 text or CSV UTF-8."
        ) from None
    if text is None or len(text) > limit:
        raise ProblemError(f"{path} is larger than the limit of {limit // 2**20} MiB.")
    if "\0" in text:
        raise ProblemError(f"{path} is not UTF-8 text. Save it as UTF-8 text or CSV UTF-8.")
    return text


def is_frame(value: Any) -> bool:
    """Whether it is a pandas Series or DataFrame."""
    return hasattr(value, "to_csv")


def is_value(cell: str) -> bool:
    return is_numeral(cell) or is_date(cell)


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows of a file, less blank ones, comments, and notes below the numbers."""

    name: str
    cells: np.ndarray  # (rows, columns), stripped
    lines: np.ndarray  # (rows,)
    delimiter: str
    """Empty for a file of one column."""
    header: tuple[str, ...] = ()
    """Once it is found, a cell for each column. It is then none of the rows."""
    header_line: int = 0

    @classmethod
    def read(cls, source: Any, content: Content = "table") -> Sheet:
        """From a path, or from the CSV that a pandas Series or DataFrame writes."""
        if is_frame(source):
            return _parsed(f"the {type(source).__name__}", source.to_csv(), ",").under(0, 1)
        text = read_text(Path(source), CSV_BYTES)
        sheet = _parsed(str(source), text, delimiter_of(text, content))
        return _without_notes(_without_comments(sheet))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> Sheet:
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def under(self, row: int, first: int) -> Sheet:
        """The rows from `first` on, headed by `row`. R leaves out the cell above its labels."""
        header, body = self.cells[row].tolist(), self[first:]
        if not len(body):
            raise self.error(row, "there is nothing below this header.")
        last = body.filled[-1]
        if last in body.numeric and not header[last] and all(header[:last]):
            header = ["", *header[:-1]]
        return replace(body, header=tuple(header), header_line=int(self.lines[row]))

    @cached_property
    def filled(self) -> list[int]:
        return np.flatnonzero((self.cells != "").any(axis=0)).tolist()

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that hold no more text than numbers."""

        def balance(cells: np.ndarray) -> int:
            known = [x for x in cells if x and not is_missing(x)]
            return sum(1 if is_numeral(x) and not is_date(x) else -1 for x in known)

        sample = self.cells[:: 1 + len(self) // _SAMPLE]
        return [k for k in self.filled if balance(sample[:, k]) >= 0]

    def title(self, column: int) -> str:
        named = self.header and self.header[column]
        return f"'{self.header[column]}'" if named else f"number {column + 1}"

    def error(self, row: int | None, message: str) -> ProblemError:
        """No row means the header, or else the first."""
        line = (self.header_line or self.lines[0]) if row is None else self.lines[row]
        return ProblemError(f"{self.name}:{line}: {message}")

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(rows, len(columns))."""
        cells = self.cells[:, columns]
        others = (x for x in self.cells.flat if not is_date(x))
        notation = Notation.of(cells.flat)
        if self.delimiter != "," and not notation.mark and any("." in x for x in cells.flat):
            notation = Notation.of(others).in_doubt(list(cells.flat), self.delimiter == ";")
        elif not notation.mark and any("," in x for x in cells.flat):
            notation = Notation.of(others)
        with contextlib.suppress(ValueError):
            if notation.is_plain and not np.isnan(plain := cells.astype(float)).any():
                return plain
        table = np.empty(cells.shape)
        for row, k in itertools.product(*map(range, cells.shape)):
            try:
                table[row, k] = notation.value(cells[row, k])
            except ProblemError as error:
                raise self.error(row, f"in column {columns[k] + 1}, {error}") from None
        return table


def _parsed(name: str, text: str, delimiter: str) -> Sheet:
    separator, lines = delimiter or "\x1f", text.split("\n")
    width = 1 + max(line.count(separator) for line in lines)
    if width * len(lines) > CSV_BYTES:
        raise ProblemError(f"{name} spans more than {CSV_BYTES:,} cells, the limit.")
    try:
        frame = pd.read_csv(
            io.StringIO(f"{separator * (width - 1)}\n{text}"),  # so that row k is line k
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise ProblemError(f"{name} is not valid CSV: {str(error).strip()}.") from None
    cells, numbers = frame.to_numpy(), np.arange(len(frame))
    if '"' in text:
        numbers[1:] += np.cumsum(["".join(row).count("\n") for row in cells[:-1]], dtype=int)
    cells = np.frompyfunc(str.strip, 1, 1)(cells)
    if not (kept := (cells != "").any(axis=1)).any():
        raise ProblemError(f"{name} is empty.")
    return Sheet(name, cells, numbers, delimiter)[kept]


def _without_comments(sheet: Sheet) -> Sheet:
    """Those above the numbers stay, as titles: numpy.savetxt writes its header as one."""
    kept = np.array([not _COMMENT.match(x) or is_missing(x) for x in sheet.cells[:, 0]])
    if not kept.all():
        labels = set(sheet.cells[kept, 1:].flat)
        kept |= [x in labels for x in sheet.cells[:, 0]]
    for k, row in enumerate(sheet.cells):
        if kept[k] and (any(map(is_value, row)) or k > _SAMPLE):
            break
        if not kept[k] and not any(map(is_numeral, row)):
            first = row[0].lstrip("#` ")
            row[:] = [first, *row[1:]] if first else [*row[1:], ""]
            kept[k] = sum(map(bool, row)) > 1
    if not kept.any():
        raise ProblemError(f"{sheet.name} is empty.")
    return sheet[kept]


def _without_notes(sheet: Sheet) -> Sheet:
    wide = np.flatnonzero((sheet.cells[:, 1:] != "").any(axis=1))
    end = len(sheet)
    while end > 1 and not is_value(first := sheet.cells[end - 1, 0]):
        is_alone = len(wide) and not any(sheet.cells[end - 1, 1:])
        if not (is_alone or _NOTE.match(first)):
            break
        end -= 1
    return sheet[:end]
