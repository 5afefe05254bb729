"""The least that a proof needs to know of the coefficients, as inequalities."""

import math
from collections.abc import Callable, Iterator

import sympy as sp

from mfcp_compiler.symbolic.sup import Range, Ranges

_SMALL, _LARGE = 1e-40, 1e40
"""Ranges are closed, so "positive and finite" is tried as this one."""


def weakest(ranges: Ranges, holds: Callable[[Ranges], bool]) -> tuple[sp.Basic, ...]:
    """Widen each range in turn as far as `holds` stays true, and state what is left."""
    if holds({}):
        return ()
    current, assumed = dict(ranges), []
    for node in sp.ordered(ranges):
        for wider, conditions in _widenings(node, Range(*ranges[node])):
            if holds(current | {node: wider}):
                current[node] = wider
                assumed += conditions
                break
        else:
            low, high = ranges[node]
            assumed += [sp.Ge(node, low, evaluate=False)] if math.isfinite(low) else []
            assumed += [sp.Le(node, high, evaluate=False)] if math.isfinite(high) else []
    return tuple(assumed)


def _widenings(node: sp.Basic, known: Range) -> Iterator[tuple[Range, list[sp.Basic]]]:
    low, high = known
    bottom, top = min(low, -_LARGE), max(high, _LARGE)
    yield Range(bottom, top), []
    if low >= 0:
        yield Range(0.0, top), [sp.Ge(node, 0, evaluate=False)]
    if low > 0:
        yield Range(min(low, _SMALL), top), [sp.Gt(node, 0, evaluate=False)]
    if low > 1:
        yield Range(math.nextafter(1.0, 2.0), top), [sp.Gt(node, 1, evaluate=False)]
    if high <= 0:
        yield Range(bottom, 0.0), [sp.Le(node, 0, evaluate=False)]
    if high < 0:
        yield Range(bottom, max(high, -_SMALL)), [sp.Lt(node, 0, evaluate=False)]
