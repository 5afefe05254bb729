"""Builds SymPy nodes so that SymPy neither hangs on them nor rewrites them out of the language."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import BooleanAtom

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits
from mfcp_compiler.problem.nodes import Entry, Total
from mfcp_compiler.problem.operations import LOWERED, OPERATIONS

_NODES: tuple[Any, ...] = (Entry, Total, *LOWERED, sp.Symbol, sp.NumberSymbol, BooleanAtom)


def number(value: float) -> sp.Expr:
    if math.isinf(value):
        return sp.oo if value > 0 else -sp.oo
    return sp.Integer(int(value)) if abs(value) < 2**53 and value % 1 == 0 else sp.Float(value)


def is_condition(formula: sp.Basic) -> bool:
    return not isinstance(formula, sp.Expr)


def as_number(formula: sp.Basic) -> sp.Expr:
    """A condition counts 1 where it holds and 0 elsewhere."""
    return (
        piecewise([(sp.S.One, formula), (sp.S.Zero, sp.true)]) if is_condition(formula) else formula
    )


def apply(node: type, *arguments: sp.Basic) -> sp.Basic:
    """A function or comparison: folded if its arguments are numbers, else left as written."""
    if not all(argument.is_number for argument in arguments):
        return node(*arguments, evaluate=False)
    value = _folded(node, arguments)
    return sp.S(bool(value)) if isinstance(value, np.bool_) else number(float(value))


def power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if exponent.is_number and not abs(_real(exponent)) <= limits.EXPONENT:
        raise ProblemError(f"an exponent is past the limit of {limits.EXPONENT}")
    if base.is_number and exponent.is_number:
        value = float(_folded(sp.Pow, (base, exponent)))
        if not (exponent.is_Rational and exponent.q <= 2 and 1e-15 < abs(value) < 1e15):
            return number(value)
    if exponent.is_Rational and exponent.q > 100:
        exponent = sp.Float(exponent)
    result = sp.Pow(base, exponent)
    verify(result, infinite=True)
    return result


def piecewise(pairs: Sequence[tuple[sp.Expr, sp.Basic]]) -> sp.Expr:
    """It ends in a default, which is NaN if none was given."""
    kept = []
    for value, condition in [*pairs, (sp.nan, sp.true)]:
        if condition is not sp.false:
            kept.append((value, _flat(condition)))
        if condition is sp.true:
            break
    return sp.Piecewise(*kept, evaluate=False) if len(kept) > 1 else kept[0][0]


def verify(formula: sp.Basic, *, infinite: bool = False) -> None:
    """Refuse what is not a real formula of the language."""
    if isinstance(formula, sp.Piecewise):
        parts = [part for pair in formula.args for part in pair.args if part is not sp.nan]
    elif isinstance(formula, _NODES):
        parts = formula.args
    elif formula in (sp.oo, -sp.oo):
        if not infinite:
            raise ProblemError("only a control's bound may be infinite")
        parts = []
    elif isinstance(formula, sp.Number) and math.isfinite(float(formula)):
        if formula.is_Rational and formula.q.bit_length() > 1024:
            raise ProblemError("a number is too small for floating point")
        parts = []
    else:
        raise ProblemError("the value is not a finite real number")
    if formula.is_Pow and formula.exp.is_Number and abs(formula.exp) > limits.EXPONENT:
        raise ProblemError(f"an exponent is past the limit of {limits.EXPONENT}")
    for part in parts:
        verify(part, infinite=infinite)


def _real(constant: sp.Expr) -> float:
    try:
        return float(constant)
    except TypeError:
        return math.nan


def _folded(node: type, arguments: Sequence[sp.Expr]) -> float | np.bool_:
    function, values = getattr(np, OPERATIONS[node].array), [_real(x) for x in arguments]
    with np.errstate(all="ignore"):
        value = reduce(function, values) if len(values) > 1 else function(values[0])
    if np.isnan([value, *values]).any() or (np.isinf(value) and np.isfinite(values).all()):
        raise ProblemError("the value is not a finite real number")
    return value


def _flat(condition: sp.Basic) -> sp.Basic:
    """A condition with no Piecewise in it. SymPy would lift one even out of a sum."""
    inner = condition.atoms(sp.Piecewise)
    if not inner:
        return condition
    in_sum = any(total.has(sp.Piecewise) for total in condition.atoms(Total))
    if in_sum or sum(len(x.args) for x in inner) > 6 or condition.has(sp.nan):
        raise ProblemError("this condition rests on others. Join them with 'and' and 'or'")
    return sp.to_nnf(ExprCondPair(0, condition).cond, simplify=False)
