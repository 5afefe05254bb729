"""Numbers as people and spreadsheets spell them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mfcp_compiler.errors import ProblemError

_PASTED = str.maketrans("０１２３４５６７８９．－−–", "0123456789.---", "\u200b")
_MISSING = re.compile(r"nan|n/a|n\.?a\.?|<na>|null|none|[-–—.]|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
_GROUPING = re.compile(r"(?<=\d)[\u00a0\u202f\u2009'’ ](?=\d{3}(?!\d))")
_POWER = re.compile(r"\s*[×x*·]\s*10\s*(?:\^|\*\*)")
_NUMERAL = re.compile(r"[+-]?(?:[.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?\s?%?|inf)")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{mark}]\d*)?%?")
    for mark, group in (".,", ",.")
}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?")
"""1,234 or 1.234: a decimal to some, and a thousand to others."""


def tidy(cell: str) -> str:
    return _POWER.sub("e", _GROUPING.sub("", cell.translate(_PASTED).strip()))


def is_numeral(cell: str) -> bool:
    return bool(_NUMERAL.fullmatch(tidy(cell)))


def is_missing(cell: str) -> bool:
    """Whether a cell marks the place of a missing number."""
    return bool(_MISSING.fullmatch(cell))


@dataclass(frozen=True)
class Notation:
    """One file's decimal mark, if any of its numbers shows it."""

    mark: str | None
    may_group: bool = False
    """Whether a point may mark thousands, though no number shows the decimal mark."""

    @classmethod
    def of(cls, cells: Iterable[str]) -> Notation:
        for cell in (tidy(x) for x in cells if "." in x or "," in x):
            marks = re.findall("[.,]", cell)
            if marks and _NUMERAL.fullmatch(cell) and not _EITHER.fullmatch(cell):
                repeats = marks.count(marks[-1]) > 1
                return cls({",": ".", ".": ","}[marks[-1]] if repeats else marks[-1])
        return cls(None)

    def in_doubt(self, cells: Sequence[str], has_semicolons: bool) -> Notation:
        """1.200 is likely no decimal between semicolons, or beside whole numbers such as 950."""
        if self.mark:
            return self
        plain = [x for x in cells if x.lstrip("-").isdecimal()]
        is_padded = bool(plain) and any("." in x and x.endswith("0") for x in cells)
        return Notation(None, has_semicolons or is_padded or any(len(x) > 2 for x in plain))

    @property
    def is_plain(self) -> bool:
        """Whether each number that Python can read means what it does to Python."""
        return self.mark != "," and not self.may_group

    def value(self, cell: str) -> float:
        text, mark = tidy(cell), self.mark or "."
        group = "," if mark == "." and not (self.may_group and "." in text) else "."
        if not _NUMERAL.fullmatch(text):
            absent = f"a number is missing{f' ({cell})' if cell else ''}."
            is_absent = not text or is_missing(cell)
            raise ProblemError(absent if is_absent else f"'{cell[:40]}' is not a number.")
        if group in text:
            if _EITHER.fullmatch(text) and not self.mark:
                raise ProblemError(
                    f"'{cell}' may be a decimal or have a thousands mark. "
                    f"Write {text.replace(group, '')}, or add a 0 after the last decimal."
                )
            if not _GROUPED[mark].fullmatch(text):
                raise ProblemError(
                    f"'{cell[:40]}' does not use '{mark}' for decimals as others do."
                )
        try:
            number = float(text.replace(group, "").replace(mark, ".").removesuffix("%"))
        except ValueError:
            raise ProblemError(f"'{cell[:40]}' is not a number.") from None
        return number / 100 if text.endswith("%") else number
