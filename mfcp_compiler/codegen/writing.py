"""Python source, line by line. Users' text enters only as a safe name, a string or a comment."""

import keyword
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

RESERVED = {
    *keyword.kwlist,
    *("jax", "jnp", "par", "t", "m", "len", "int", "bool", "TINY", "gain", "lower", "upper"),
    "multipliers",
    *("best_of", "maximise_concave", "maximise_on_grid"),
    *("maximise_coupled_concave", "maximise_through_aggregate", "maximise_from_many_starts"),
}
WIDTH = 100


class Names:
    """Hands out ASCII identifiers, each once."""

    def __init__(self, taken: Iterable[str] = RESERVED) -> None:
        self.taken = set(taken)

    def claim(self, wish: str) -> str:
        stem = re.sub(r"\W+", "_", "".join(map(_spelled, wish)), flags=re.ASCII).strip("_")
        stem = stem if stem[:1].isalpha() else f"x{stem}"
        stem += "_" * keyword.iskeyword(stem)
        options = (stem if n == 1 else f"{stem.rstrip('_')}_{n}" for n in count(1))
        name = next(name for name in options if name not in self.taken)
        self.taken.add(name)
        return name


class Function:
    """A function being written. Each distinct local is computed once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.names = Names({*RESERVED, *taken})
        self.lines: list[str] = []
        self._locals: dict[str, str] = {}
        self._varying: set[str] = set()
        self._inner: list[str] = []

    def local(self, wish: str, code: str) -> str:
        """A name for `code`. An inner function computes only what needs its arguments."""
        if code.isidentifier():
            return code
        if code not in self._locals:
            name = self._locals[code] = self.names.claim(wish)
            if self._varying.isdisjoint(re.findall(r"(?<![.\w])\w+", code)):
                self.lines.append(f"{name} = {code}")
            else:
                self._inner.append(f"{name} = {code}")
                self._varying.add(name)
        return self._locals[code]

    def open_inner(self, *wishes: str) -> list[str]:
        """Begin an inner function, and name its arguments."""
        self._arguments = [self.names.claim(wish) for wish in wishes]
        self._varying = set(self._arguments)
        return self._arguments

    def close_inner(self, name: str, result: str) -> None:
        body = [f"    {line}" for line in [*self._inner, f"return {result}"]]
        gap = [""] * (self.lines[-1:] != [""])
        self.lines += [*gap, f"def {name}({', '.join(self._arguments)}):", *body, ""]
        self._locals = {k: name for k, name in self._locals.items() if name not in self._varying}
        self.names.taken -= self._varying
        self._varying, self._inner = set(), []

    def source(self, signature: str, summary: str, result: str = "") -> str:
        body = "\n".join([f'"""{summary}"""', *self.lines, *[f"return {result}"] * bool(result)])
        return f"def {signature}:\n{textwrap.indent(body, '    ')}"


def comment(text: str) -> list[str]:
    printable = "".join(x if x.isprintable() else " " for x in text)
    return [f"# {line}" for line in textwrap.wrap(printable, WIDTH - 10)]


def listing(opening: str, items: Sequence[str], closing: str) -> str:
    """A call or a literal, with one item a line if it is long."""
    line = opening + ", ".join(items) + closing
    if len(line) <= WIDTH - 20 and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])


def tupled(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _spelled(letter: str) -> str:
    """β is spelled beta, and é is spelled e."""
    if letter.isascii():
        return letter
    words = unicodedata.name(letter, "x").split(" WITH ")[0].split()
    word = words[-1].replace("LAMDA", "LAMBDA")
    return word.capitalize() if "CAPITAL" in words else word.lower()
