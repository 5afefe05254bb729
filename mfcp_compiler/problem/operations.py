"""All that is known of each function that a formula, or a sup's answer, may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import sympy as sp


@dataclass(frozen=True)
class Operation:
    node: type
    array: str
    """Its name in NumPy and in jax.numpy. More than two arguments are folded from the left."""
    spellings: tuple[str, ...] = ()
    """The names by which a formula calls it."""
    arity: int | None = 1
    """None means two or more."""
    kind: str = "smooth"
    """Or "periodic", "kink", "jump", or "condition"."""
    rises_on: tuple[float, float] | None = None
    """The domain of an increasing function."""
    inverses: Callable[[sp.Expr], list[sp.Expr]] | None = None
    """y -> the arguments at which it equals y."""


_LINE = (-inf, inf)
_WRITTEN = (
    Operation(sp.Add, "add", arity=None),
    Operation(sp.Mul, "multiply", arity=None),
    Operation(sp.Pow, "power", arity=2),
    Operation(sp.exp, "exp", ("exp",), rises_on=_LINE, inverses=lambda y: [sp.log(y)]),
    Operation(sp.log, "log", ("log",), rises_on=(0, inf), inverses=lambda y: [sp.exp(y)]),
    Operation(sp.sin, "sin", ("sin",), kind="periodic"),
    Operation(sp.cos, "cos", ("cos",), kind="periodic"),
    Operation(sp.tan, "tan", ("tan",), kind="periodic"),
    Operation(sp.sinh, "sinh", ("sinh",), rises_on=_LINE, inverses=lambda y: [sp.asinh(y)]),
    Operation(sp.cosh, "cosh", ("cosh",), inverses=lambda y: [-sp.acosh(y), sp.acosh(y)]),
    Operation(sp.tanh, "tanh", ("tanh",), rises_on=_LINE, inverses=lambda y: [sp.atanh(y)]),
    Operation(sp.Abs, "abs", ("Abs", "abs"), kind="kink"),
    Operation(sp.Max, "maximum", ("Max", "max"), None, "kink"),
    Operation(sp.Min, "minimum", ("Min", "min"), None, "kink"),
    Operation(sp.Mod, "mod", ("Mod",), 2, "jump"),
    Operation(sp.floor, "floor", ("floor",), kind="jump", rises_on=_LINE),
    Operation(sp.Eq, "equal", ("Eq",), 2, "condition"),
    Operation(sp.Ne, "not_equal", ("Ne",), 2, "condition"),
    Operation(sp.Lt, "less", (), 2, "condition"),
    Operation(sp.Le, "less_equal", (), 2, "condition"),
    Operation(sp.Gt, "greater", (), 2, "condition"),
    Operation(sp.Ge, "greater_equal", (), 2, "condition"),
    Operation(sp.And, "logical_and", ("And",), None, "condition"),
    Operation(sp.Or, "logical_or", ("Or",), None, "condition"),
    Operation(sp.Not, "logical_not", ("Not",), 1, "condition"),
)
_DERIVED = (
    Operation(sp.sign, "sign", kind="condition", rises_on=_LINE),
    Operation(sp.asinh, "arcsinh", rises_on=_LINE),
    Operation(sp.acosh, "arccosh", rises_on=(1, inf)),
    Operation(sp.atanh, "arctanh", rises_on=(-1, 1)),
    Operation(sp.ITE, "where", (), 3, "condition"),
)

LOWERED = tuple(operation.node for operation in _WRITTEN)
"""With `Piecewise`, numbers, true and false, these are all of SymPy that lowering produces."""
OPERATIONS = {operation.node: operation for operation in (*_WRITTEN, *_DERIVED)}


def of_kind(kind: str) -> Any:
    return tuple(node for node, operation in OPERATIONS.items() if operation.kind == kind)
