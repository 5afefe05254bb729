"""Python values to a problem file's values, so that SymPy input is read as text is."""

import unicodedata
from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.str import StrPrinter

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables.sheet import is_frame


def plain(value: Any, declared: Collection[str] = ()) -> Any:
    """Tables, lists, text, numbers and float arrays. `declared` are the problem's own names."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, date | np.datetime64):
        return str(value)
    if isinstance(value, np.generic | sp.MatrixBase | sp.NDimArray):
        return plain(value.tolist(), declared)
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping):
        return {
            _key(key): entry if is_frame(entry) and key == "file" else plain(entry, declared)
            for key, entry in value.items()
        }
    if isinstance(value, list | tuple | range | sp.Tuple):
        return [plain(entry, declared) for entry in value]
    if isinstance(value, sp.Basic):
        return _Printer(declared).doprint(value)
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        array = array.astype(str) if array.dtype.kind == "M" else array
        is_numeric = array.ndim and array.dtype.kind in "biuf"
        return array.astype(float) if is_numeric else plain(array.tolist(), declared)
    raise ProblemError(
        f"a {type(value).__name__} cannot be part of a problem. "
        "Give a number, a list, a formula as text, or a SymPy expression."
    )


def as_file(value: Any) -> Any:
    """A pandas Series or DataFrame is read as the CSV that it would write."""
    return {"file": value} if is_frame(value) else value


def _key(key: Any) -> str:
    """A pair of states is an edge."""
    return " -> ".join(map(_key, key)) if isinstance(key, tuple) else str(plain(key))


class _Printer(StrPrinter):
    """A symbol counts by its name alone, whatever is assumed of it."""

    def __init__(self, declared: Collection[str]) -> None:
        super().__init__({"order": "none"})
        self.declared = declared

    def _print_Float(self, number: sp.Float) -> str:
        return repr(float(number))

    def _print_Pi(self, pi: sp.Expr) -> str:
        return repr(float(pi)) if "pi" in self.declared else "pi"

    def _print_Exp1(self, _: sp.Expr) -> str:
        return "exp(1)"

    def _print_ImaginaryUnit(self, _: sp.Expr) -> str:
        raise ProblemError("a formula holds SymPy's I, which is √-1. For a name, use Symbol('I').")

    def _print_Dummy(self, dummy: sp.Dummy) -> str:
        return dummy.name

    def _print_KroneckerDelta(self, delta: sp.KroneckerDelta) -> str:
        return f"Eq({self.stringify(delta.args[:2], ', ')})"

    def _print_ITE(self, choice: sp.ITE) -> str:
        return f"({self._print(choice.to_nnf(simplify=False))})"

    def _print_sign(self, sign: sp.sign) -> str:
        x = self._print(sign.args[0])
        return f"Piecewise((1, {x} > 0), (-1, {x} < 0), (0, True))"

    def _print_Heaviside(self, step: sp.Heaviside) -> str:
        x, at_zero = map(self._print, step.args)
        return f"Piecewise((1, {x} > 0), (0, {x} < 0), ({at_zero}, True))"

    def _print_ceiling(self, ceiling: sp.ceiling) -> str:
        return f"(-floor(-({self._print(ceiling.args[0])})))"
