"""Interval arithmetic: a range that holds every real value of an expression."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from itertools import product

import numpy as np
import sympy as sp

from mfcp_compiler.problem.nodes import RangeSum, Total
from mfcp_compiler.problem.operations import OPERATIONS
from mfcp_compiler.symbolic.sup import Objective, Range, Ranges

_FOLDS: dict[type, Callable[[Iterable[float]], float]] = {sp.Add: sum, sp.Max: max, sp.Min: min}


def span(expr: sp.Basic, ranges: Ranges) -> Range:
    """Holds the value of `expr` wherever that is real. It may be wider than need be."""
    if expr in ranges:
        return Range(*ranges[expr])
    if expr.is_number:
        return _number(expr)
    with np.errstate(all="ignore"):
        low, high = _apply(expr, ranges)
    return Range(-math.inf if np.isnan(low) else low, math.inf if np.isnan(high) else high)


def box_of(objective: Objective) -> Range:
    """Holds every control that is within its bounds."""
    lower, upper = (span(bound, objective.ranges) for bound in (objective.lower, objective.upper))
    return Range(lower.low, upper.high)


def ranges_of(objective: Objective) -> Ranges:
    """Of the coefficients and the control."""
    return {**objective.ranges, objective.control: box_of(objective)}


def is_sum(expr: sp.Basic) -> bool:
    """Whether `expr` adds its first argument over an index."""
    return isinstance(expr, Total | sp.Sum)


@lru_cache(maxsize=1024)
def _number(number: sp.Expr) -> Range:
    return Range(float(number), float(number)) if number.is_extended_real else Range()


def _apply(expr: sp.Basic, ranges: Ranges) -> Range:
    if isinstance(expr, sp.Piecewise):
        return _hull(end for value, _ in expr.args for end in span(value, ranges))
    if isinstance(expr, RangeSum):
        return _times(span(expr.body, ranges), Range(len(expr.range), len(expr.range)))
    if is_sum(expr):
        low, high = span(expr.args[0], ranges)
        return Range(0.0 if low >= 0 else -math.inf, 0.0 if high <= 0 else math.inf)
    if not isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.Function | sp.Max | sp.Min):
        return Range()
    return _combine(expr.func, [span(arg, ranges) for arg in expr.args])


def _combine(function: type, args: list[Range]) -> Range:
    match function, args:
        case ((sp.Add | sp.Max | sp.Min), _):
            fold = _FOLDS[function]
            return Range(*(fold(ends) for ends in zip(*args, strict=True)))
        case sp.Mul, _:
            return reduce(_times, args)
        case sp.Pow, [base, exponent]:
            return _power(base, exponent)
        case sp.Abs, [x]:
            return _magnitude(x)
        case sp.cosh, [x]:
            return _hull(map(np.cosh, _magnitude(x)))
        case sp.sin, [x]:
            return _cosine(Range(x.low - math.pi / 2, x.high - math.pi / 2))
        case sp.cos, [x]:
            return _cosine(x)
        case sp.Mod, [_, divisor]:
            return _hull([0.0, *divisor])
        case _, [x] if (known := OPERATIONS.get(function)) and known.rises_on:
            return _hull(getattr(np, known.array)(np.clip(x, *known.rises_on)))
    return Range()


def _hull(values: Iterable[float]) -> Range:
    listed = np.array(list(values), dtype=float)
    return Range(float(listed.min()), float(listed.max()))


def _times(x: Range, y: Range) -> Range:
    return _hull(a * b if a and b else 0.0 for a, b in product(x, y))


def _magnitude(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0.0) + 0.0, max(-x.low, x.high) + 0.0)


def _power(base: Range, exponent: Range) -> Range:
    def of_magnitudes(low: float, high: float) -> Range:
        return _hull(np.power(abs(b), e) for b, e in product((low, high), exponent))

    above = of_magnitudes(max(base.low, 0.0), max(base.high, 0.0))
    if base.low >= 0:
        return above
    if exponent.low != exponent.high:
        return Range()
    if exponent.low % 1:
        return above
    sign = -1.0 if exponent.low % 2 else 1.0
    below = [sign * end for end in of_magnitudes(base.low, min(base.high, 0.0))]
    return _hull([*below, *above] if base.high > 0 else below)


def _cosine(x: Range) -> Range:
    if not x.high - x.low < 2 * math.pi:
        return Range(-1.0, 1.0)
    turns = range(math.ceil(x.low / math.pi), math.floor(x.high / math.pi) + 1)
    return _hull([*map(math.cos, x), *((-1.0) ** (k % 2) for k in turns)])
