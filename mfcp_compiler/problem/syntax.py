"""Text to a syntax tree. Nothing is run, and Python's parser never sees the user's words.

Each name, number and quoted name is masked by as many x's. So `lambda` and `β` are ordinary names,
and a node's columns are its place in the text.
"""

import ast
import re
import unicodedata
import warnings
from dataclasses import dataclass

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits
from mfcp_compiler.problem.source import Place

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NAME = r"[^\W\d]\w*"
KEYWORDS = ("and", "or", "not")
QUOTED = r""""[^"]*"|'[^']*'"""

_TOKEN = re.compile(
    rf"(?P<word>{NUMBER}|{NAME}|{QUOTED})"
    r"|(?P<sign>\*\*|[<>=!]=|[-+*/%()\[\],<>&|~])|(?P<stray>\S)"
)
_PASTED = str.maketrans(
    dict.fromkeys("−–—‐‑", "-")
    | dict.fromkeys("×·⋅∗", "*")
    | {"^": "**", "²": "**2", "³": "**3", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!="}
    | {"∞": "inf", "\u200b": ""}
)
_STRAY_HINTS = {
    "=": "To compare, write ==.",
    "{": "Group with ( ), and subscript with [ ].",
    "\\": "Write names without LaTeX: beta * m[I].",
    "#": "A comment goes outside the quotes.",
}


@dataclass(frozen=True)
class Parsed:
    text: str
    tree: ast.expr
    place: Place

    def spelled(self, node: ast.expr) -> str:
        return self.text[node.col_offset : node.end_col_offset]

    def error(self, node: ast.expr, cause: str, remedy: str = "") -> ProblemError:
        return _error(self.text, self.place, node.col_offset, cause, remedy)


def parse(text: str, place: Place) -> Parsed:
    if len(text) > limits.FORMULA_LENGTH:
        raise place.error(
            f"a formula of {len(text):,} characters is past the limit of "
            f"{limits.FORMULA_LENGTH:,}. Use Sum, and put data in [parameters]."
        )
    parts = enumerate(re.split(f"({QUOTED})", unicodedata.normalize("NFC", text)))
    text = "".join(part if k % 2 else part.translate(_PASTED) for k, part in parts).strip()
    if not text:
        raise place.error("the formula is empty.")
    masked = _masked(text, place)
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return Parsed(text, ast.parse(masked, mode="eval").body, place)
    except SyntaxError as error:
        column = (error.offset or len(text)) - 1
        cause = error.msg if "(" in error.msg or "[" in error.msg or "'" in error.msg else ""
        raise _error(text, place, column, cause or "an operand is missing or misplaced") from None
    except RecursionError, MemoryError:
        raise place.error("the formula has too many terms. Use Sum.") from None


def unquoted(word: str) -> str:
    return word[1:-1] if re.fullmatch(QUOTED, word) else word


def subscripts(node: ast.Subscript) -> list[ast.expr]:
    """The subscripts of `c[i, j]`, or of `c[i][j]`."""
    own = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return [*subscripts(node.value), *own] if isinstance(node.value, ast.Subscript) else own


def split(node: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """What is subscripted, and its subscripts."""
    base = node
    while isinstance(base, ast.Subscript):
        base = base.value
    return base, subscripts(node) if isinstance(node, ast.Subscript) else []


def _masked(text: str, place: Place) -> str:
    masked, operand, depth = [" "] * len(text), "", 0
    for token in _TOKEN.finditer(text):
        word, start = token[0], token.start()
        is_operand = token.lastgroup == "word" and word not in KEYWORDS
        if token.lastgroup == "stray":
            hint = _STRAY_HINTS.get(word, "A formula is mathematics, and is never run as code.")
            raise _error(text, place, start, f"{word!r} cannot stand", hint)
        if is_operand and operand:
            raise _error(text, place, start, *_missing_operator(operand, text[start:]))
        depth += (word in "([") - (word in ")]")
        if depth > limits.NESTING:
            raise place.error(f"brackets are nested past the limit of {limits.NESTING}.")
        masked[start : token.end()] = "x" * len(word) if is_operand else word
        operand = word if is_operand or word in ")]" else ""
    return "".join(masked)


def _missing_operator(before: str, rest: str) -> tuple[str, str]:
    following = re.match(rf"{NAME}(\[[^\[\]]*\])?|{NUMBER}|.", rest, re.DOTALL)
    after = following[0] if following else rest
    if after in ("if", "for"):
        return f"'{after}' cannot stand", "Write Piecewise((x, condition), (y, True)) or Sum(x, j)."
    return f"an operator is missing before '{after}'", f"Write {before}*{after} for a product."


def _error(text: str, place: Place, column: int, cause: str, remedy: str = "") -> ProblemError:
    start, stop = max(column - 50, 0), column + 70
    quoted = "…" * (start > 0) + " ".join(text[start:stop].split()) + "…" * (stop < len(text))
    message = f'{cause} in "{quoted}". {remedy}'.rstrip()
    return place.error(message, lines_down=text.count("\n", 0, column))
