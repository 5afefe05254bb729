"""Proofs that a cost is convex in its controls, by composition rules and interval arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import sympy as sp

from mfcp_compiler.symbolic.calculus import derivative, factored
from mfcp_compiler.symbolic.intervals import box_of, is_sum, span
from mfcp_compiler.symbolic.pieces import BREAKS, KINKS, singular_arguments
from mfcp_compiler.symbolic.sup import Objective, Range, Ranges


@dataclass(frozen=True)
class Prover:
    """False always means "not proved"."""

    controls: Mapping[sp.Basic, Range]
    coefficients: Ranges
    _proved: dict[tuple[sp.Expr, int], bool] = field(default_factory=dict)

    def convex(self, expr: sp.Expr, sign: int = 1) -> bool:
        """Whether sign * expr is convex on the box of controls."""
        if expr in self.controls or not self._varies(expr):
            return True
        if (expr, sign) not in self._proved:
            rules = (self._by_parts, self._is_norm, self._is_quadratic_form, self._by_composition)
            self._proved[expr, sign] = any(rule(expr, sign) for rule in rules)
        return self._proved[expr, sign]

    def smooth(self, expr: sp.Expr) -> bool:
        """Whether a convex `expr` has no corner inside the box."""
        if expr in self.controls or not self._varies(expr):
            return True
        if expr.is_Pow and not self._varies(expr.exp):
            base, q = expr.base, self._span(expr.exp)
            if isinstance(base, KINKS) and q.low > 1 and (len(base.args) == 1 or _is_hinge(base)):
                return all(map(self.smooth, base.args))
            if q.low < 1 and self._span(base).low <= 0 and not self._affine(base):
                return False
        return not isinstance(expr, KINKS + BREAKS) and all(map(self.smooth, expr.args))

    def _varies(self, expr: sp.Basic) -> bool:
        return expr.has(*self.controls)

    def _span(self, expr: sp.Basic) -> Range:
        return span(expr, {**self.coefficients, **self.controls})

    def _affine(self, expr: sp.Expr) -> bool:
        return self.convex(expr) and self.convex(expr, -1)

    def _weighted(self, expr: sp.Expr) -> tuple[Range, sp.Expr]:
        """A product as the range of its constant factors, and the rest."""
        varying, constant = sp.sift(sp.Mul.make_args(expr), self._varies, binary=True)
        return self._span(sp.Mul(*constant)), sp.Mul(*varying)

    def _by_parts(self, expr: sp.Expr, sign: int) -> bool:
        if is_sum(expr):
            return self.convex(expr.args[0], sign)
        if isinstance(expr, sp.Add | (sp.Max if sign > 0 else sp.Min)):
            return all(self.convex(arg, sign) for arg in expr.args)
        if isinstance(expr, sp.Abs):
            return sign > 0 and self._affine(expr.args[0])
        if isinstance(expr, sp.Piecewise):
            return all(
                self.convex(value, sign) and not self._varies(test) for value, test in expr.args
            )
        (low, high), shape = self._weighted(expr)
        return (
            shape != expr
            and (high <= 0 or self.convex(shape, sign))
            and (low >= 0 or self.convex(shape, -sign))
        )

    def _summands(self, expr: sp.Expr) -> list[sp.Expr] | None:
        """The shapes that `expr` adds up, if no weight or constant is negative."""
        weight, shape = self._weighted(expr)
        if weight.low < 0:
            return None
        if not (shape.is_Add or is_sum(shape)):
            return [shape] if self._varies(shape) else []
        parts = [self._summands(arg) for arg in (shape.args if shape.is_Add else shape.args[:1])]
        return None if None in parts else [term for part in parts for term in part or ()]

    def _is_norm(self, expr: sp.Expr, sign: int) -> bool:
        """A power of a p-norm, or the logarithm of a sum of exponentials."""
        if sign < 0 or not isinstance(expr, sp.Pow | sp.log):
            return False
        shapes = self._summands(expr.args[0])
        if not shapes:
            return False
        if isinstance(expr, sp.log):
            return all(shape.func == sp.exp and self.convex(shape.exp) for shape in shapes)
        p = shapes[0].as_base_exp()[1]
        return (
            not self._varies(p * expr.exp)
            and min(self._span(p).low, self._span(p * expr.exp).low) >= 1
            and all(shape.is_Pow and shape.exp == p and self._is_size(shape) for shape in shapes)
        )

    def _is_size(self, power: sp.Pow) -> bool:
        """Whether `power` is s^p for a convex s >= 0."""
        if power.exp.is_even and self._affine(power.base):
            return True
        return self._span(power.base).low >= 0 and self.convex(power.base)

    def _is_quadratic_form(self, expr: sp.Expr, sign: int) -> bool:
        """A Hessian that is free of the controls, and has no negative eigenvalue."""
        names = {control: sp.Dummy() for control in self.controls if expr.has(control)}
        if len(names) < 2 or any(map(is_sum, sp.preorder_traversal(expr))):
            return False
        plain, variables = sign * expr.xreplace(names), list(names.values())
        if not plain.is_polynomial(*variables):
            return False
        hessian = sp.hessian(plain, variables)
        ends = np.array([[self._span(entry) for entry in row] for row in hessian.tolist()])
        if hessian.has(*variables) or not np.isfinite(ends).all():
            return False
        least, radius = ends.mean(axis=2), np.ptp(ends, axis=2) / 2
        np.fill_diagonal(least, ends[..., 0].diagonal())
        np.fill_diagonal(radius, 0.0)
        slack = 1e-14 * np.abs(least).max()
        return bool(np.linalg.eigvalsh(least)[0] + slack >= np.linalg.norm(radius, 2))

    def _by_composition(self, expr: sp.Expr, sign: int) -> bool:
        """h(s), for a smooth convex h of one number that keeps or turns the curvature of s."""
        w = sp.Dummy(real=True)
        for inner in self._inner_expressions(expr):
            outer = sign * _outside_sums(expr, inner, w)
            ranges = {**self.coefficients, w: self._span(inner)}
            if self._varies(outer) or not _is_regular(outer, w, ranges):
                continue
            convex, concave = self.convex(inner), self.convex(inner, -1)
            slope = derivative(outer, w)
            if (
                (convex or concave)
                and (convex or _is_nonnegative(-slope, w, ranges))
                and (concave or _is_nonnegative(slope, w, ranges))
                and _is_nonnegative(derivative(slope, w), w, ranges)
            ):
                return True
        return False

    def _inner_expressions(self, expr: sp.Expr) -> list[sp.Expr]:
        """The parts that every control passes through, outermost first."""
        if expr in self.controls or is_sum(expr):
            return []
        first = next(arg for arg in expr.args if self._varies(arg))
        return [first, *self._inner_expressions(first)] if isinstance(first, sp.Expr) else []


def is_concave(objective: Objective) -> bool:
    prover = Prover({objective.control: box_of(objective)}, objective.ranges)
    return prover.convex(objective.gain, -1)


def _is_hinge(expr: sp.Expr) -> bool:
    return len(expr.args) == 2 and 0 in expr.args


def _outside_sums(expr: sp.Expr, old: sp.Expr, new: sp.Symbol) -> sp.Expr:
    """Under a sum, a[j] stands for many controls, so it is not replaced there."""
    sums = {node: node for node in sp.preorder_traversal(expr) if is_sum(node)}
    return expr.xreplace(sums | {old: new})


def _is_regular(expr: sp.Expr, x: sp.Symbol, ranges: Ranges) -> bool:
    """Whether `expr` is real and smooth inside the range of x."""
    if any(node.has(x) for node in expr.atoms(*KINKS, *BREAKS)):
        return False
    singular = singular_arguments(expr, x, ranges)
    return all(span(s, ranges).low >= 0 and not s.diff(x).has(x) for s in singular)


def _is_nonnegative(expr: sp.Expr, x: sp.Symbol, ranges: Ranges) -> bool:
    """As it stands, cell by cell, or factored. A point where it is negative ends the search."""

    def within(low: float, high: float) -> Range:
        return span(expr, {**ranges, x: Range(low, high)})

    if span(expr, ranges).low >= 0:
        return True
    if np.isfinite(ranges[x]).all():
        ends = np.linspace(*ranges[x], 33)
        if any(within(point, point).high < 0 for point in ends[1::6]):
            return False
        if all(within(*cell).low >= 0 for cell in pairwise(ends)):
            return True
    return span(factored(expr), ranges).low >= 0
