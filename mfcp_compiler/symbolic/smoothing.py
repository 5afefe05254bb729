"""The problem with its steps and kinks in m rounded off, so that a descent can feel them.

Each is spread over a share `WIDTH` of the range of what it switches on.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from mfcp_compiler.problem.form import Cost, Form
from mfcp_compiler.problem.nodes import Entry, Mass, Parameter, Total
from mfcp_compiler.symbolic.formulas import (
    Over,
    is_singular,
    only_where,
    piecewise,
    rebuild,
    substitute,
    summed,
)
from mfcp_compiler.symbolic.ranges import indices_of, range_of

WIDTH = "smoothing width"
_ORDER = sp.Lt, sp.Le, sp.Gt, sp.Ge


def is_rough(form: Form) -> bool:
    formulas = [x.rate for x in form.edges] + [x.formula for x in (*form.running, *form.terminal)]
    return any(_is_rough(node) for x in formulas for node in sp.preorder_traversal(x))


def smoothed(form: Form) -> Form:
    def costs(exact: tuple[Cost, ...]) -> tuple[Cost, ...]:
        return tuple(
            replace(x, formula=_Smoother(form, indices_of(x.members))(x.formula)) for x in exact
        )

    edges = (replace(x, rate=_Smoother(form, indices_of(x.members))(x.rate)) for x in form.edges)
    return replace(
        form,
        edges=tuple(edges),
        running=costs(form.running),
        terminal=costs(form.terminal),
        parameters={**form.parameters, WIDTH: np.ones(())},
    )


def _is_rough(node: sp.Basic) -> bool:
    """A Piecewise whose branches have no value beyond their conditions cannot be blended."""
    if isinstance(node, sp.Piecewise):
        parts = (x for value, _ in node.args for x in sp.preorder_traversal(value))
        guarded = any(is_singular(x) and x.has(Mass) for x in parts)
        return not guarded and any(_has_threshold(test) for _, test in node.args)
    if node.is_Pow:
        return bool(node.exp.is_Number and 0 < node.exp < 1 and node.base.has(Mass))
    return isinstance(node, sp.Abs | sp.Max | sp.Min) and node.has(Mass)


def _has_threshold(test: sp.Basic) -> bool:
    if isinstance(test, sp.And | sp.Or | sp.Not):
        return any(map(_has_threshold, test.args))
    return isinstance(test, _ORDER) and test.has(Mass)


@dataclass(frozen=True)
class _Smoother:
    form: Form
    over: Over

    def __call__(self, node: sp.Basic) -> sp.Basic:
        if isinstance(node, Entry) or not node.has(Mass):
            return node
        if isinstance(node, Total):
            body = replace(self, over={**self.over, **summed(node)})(node.body)
            return rebuild(node, [body, *node.args[1:]])
        if not _is_rough(node):
            return rebuild(node, [self(x) for x in node.args])
        if isinstance(node, sp.Piecewise):
            return self._blended(node)
        first, *others = node.args
        if node.is_Pow:  # a root of a sum of squares is a cone
            return (self(first) + Parameter.of(WIDTH) * self._width(first)) ** node.exp
        if isinstance(node, sp.Abs):
            return sp.sqrt(self(first) ** 2 + self._width(first) ** 2)
        result, side = self(first), 1 if isinstance(node, sp.Max) else -1
        for other in others:
            apart = sp.sqrt((result - self(other)) ** 2 + self._width(first - other) ** 2)
            result = (result + self(other) + side * apart) / 2
        return result

    def _blended(self, node: sp.Piecewise) -> sp.Expr:
        result = sp.S.Zero
        for value, test in reversed(node.args):
            if _has_threshold(test):
                result += self._truth(test) * (self(value) - result)
            elif test is sp.true:
                result = self(value)
            else:
                result = piecewise([(self(value), test), (result, sp.true)])
        return result

    def _truth(self, test: sp.Basic) -> sp.Expr:
        if not _has_threshold(test):
            return only_where(sp.S.One, [test])
        if isinstance(test, _ORDER):
            margin = test.gts - test.lts
            return (1 + sp.tanh(self(margin) / self._width(margin))) / 2
        truths = [self._truth(x) for x in test.args]
        if isinstance(test, sp.And):
            return sp.Mul(*truths)
        neither = sp.Mul(*(1 - x for x in truths))
        return neither if isinstance(test, sp.Not) else 1 - neither

    def _width(self, switch: sp.Expr) -> sp.Expr:
        low, high = range_of(self.form, switch, self.over)
        if self.form.is_open:  # the masses have no range, so `initial` gives them a scale
            heads = float(self.form.initial.sum()) or 1.0
            scaled = substitute(switch, {x: heads * x for x in switch.atoms(Mass)})
            low, high = range_of(replace(self.form, edges=()), scaled, self.over)
        return Parameter.of(WIDTH) * (high - low if 0 < high - low < math.inf else 1.0)
