"""A problem's keys as the user gave them, and where each stands, for messages."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mfcp_compiler.errors import ProblemError

_PASTED = str.maketrans({"−": "-", "\u00a0": " ", "\u200b": "", "\ufeff": "", "\r": "\n"})
_TOML_HINTS = {
    r"[“”‘’]": 'Use straight quotes: "...".',
    r"=\s*-?\d+,\d": "Write decimals with a point: 0.5.",
    r"[=,\[]\s*-?\.\d|\d\.\s*($|[,\]])": "TOML wants a digit on each side of a point: 0.5.",
    r"^(?!\[)[^=\"']*(\[|->|[^\x00-\x7f])[^=]*=": 'Quote such a key: "S -> I" = ...',
    r"=\s*[^\s\"'\[{][^\"']*$": 'A formula goes in quotes: f = "2 * m[i]".',
}


class LocatedError(ProblemError):
    """A message that already says where the fault is."""


@dataclass(frozen=True)
class Source:
    keys: Mapping[str, Any]
    file: str = ""
    text: str = ""
    overridden: frozenset[tuple[str, ...]] = frozenset()

    @classmethod
    def from_toml(cls, text: str, file: str) -> Source:
        text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").translate(_PASTED))
        try:
            return cls(tomllib.loads(text), file, text)
        except tomllib.TOMLDecodeError as error:
            raise _toml_error(str(error), text, file) from None
        except RecursionError, ValueError:
            raise ProblemError(f"{file}: a value is too long or nested too deeply.") from None

    def at(self, *path: str) -> Place:
        return Place(self, path)


@dataclass(frozen=True)
class Place:
    """The key at `path`."""

    source: Source
    path: tuple[str, ...]

    @property
    def value(self) -> Any:
        value: Any = self.source.keys
        for key in self.path:
            value = value[key]
        return value

    def entries(self) -> Iterator[tuple[str, Place]]:
        """The keys of the table that stands here, if any does."""
        if not _holds(self.source.keys, self.path):
            return
        if not isinstance(self.value, Mapping):
            raise self.error(f"'{self.path[-1]}' must be a table: [{'.'.join(self.path)}].")
        for key in self.value:
            yield key, Place(self.source, (*self.path, key))

    def where(self, lines_down: int = 0) -> str:
        if self.path[:2] in self.source.overridden:
            return f"--set {self.path[:2][-1]}"
        if line := _line(self.source.text, self.path, lines_down):
            return f"{self.source.file}:{line}"
        return self.source.file or ".".join(self.path) or "Problem"

    def error(self, message: str, lines_down: int = 0) -> LocatedError:
        return LocatedError(f"{self.where(lines_down)}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to any message raised within that has none."""
        try:
            yield
        except LocatedError:
            raise
        except ProblemError as error:
            raise self.error(str(error)) from None
        except RecursionError:
            raise self.error("this is nested too deeply, or rests on too long a chain.") from None


def _holds(keys: Any, path: tuple[str, ...]) -> bool:
    for key in path:
        if not isinstance(keys, Mapping) or key not in keys:
            return False
        keys = keys[key]
    return True


def _line(text: str, path: tuple[str, ...], lines_down: int) -> int | None:
    """TOML parsers keep no positions: find the last mention of a key above which it is not set."""
    if not path or not text:
        return None
    mention = re.compile(rf"""(^|[\[.{{,])\s*["']?{re.escape(path[-1])}["']?\s*[=\].]""")
    lines = text.split("\n")
    for number in reversed([n for n, line in enumerate(lines) if mention.search(line)]):
        try:
            above = tomllib.loads("\n".join(lines[:number]))
        except tomllib.TOMLDecodeError:
            continue
        if not _holds(above, path):
            opens_below = lines[number].rstrip().endswith(('= """', "= '''", '="""', "='''"))
            return min(number + 1 + opens_below + lines_down, len(lines))
    return _line(text, path[:-1], 0)


def _toml_error(message: str, text: str, file: str) -> ProblemError:
    cause, _, position = message.partition(" (at ")
    lines = text.rstrip().split("\n")
    found = re.match(r"line (\d+)", position)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    line = lines[number - 1].strip()[:200]
    if cause.startswith("Cannot"):
        hint = "A key or table may be given only once."
    else:
        hint = next((hint for sign, hint in _TOML_HINTS.items() if re.search(sign, line)), "")
    return ProblemError(f"{file}:{number}: not valid TOML ({cause}) in `{line}`. {hint}".rstrip())
