"""The real zeros of an expression in one unknown.

Every candidate is scored with the true gain, so a list may hold false zeros, NaN and infinities.
It may never miss an isolated zero, whatever values the coefficients take.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

import sympy as sp

from mfcp_compiler.problem.operations import OPERATIONS, of_kind
from mfcp_compiler.symbolic.calculus import factored, is_small, terms
from mfcp_compiler.symbolic.deadline import GaveUp, in_time
from mfcp_compiler.symbolic.intervals import span
from mfcp_compiler.symbolic.sup import Ranges

Roots = list[sp.Expr] | None
"""None where a method does not apply."""

_HYPERBOLIC = (sp.sinh, sp.cosh, sp.tanh)
_SIMPLE_RATIOS = {sp.Rational(p, q) for p in range(-3, 4) for q in range(1, 4)}


@dataclass(frozen=True)
class Solver:
    """Solves for `x` by direct methods, each of which ends quickly."""

    x: sp.Symbol
    ranges: Ranges
    depth: int = 0

    def zeros(self, expr: sp.Expr) -> Roots:
        expr = expr.as_independent(self.x, as_Add=False)[1]
        if not expr.has(self.x) or isinstance(expr, sp.exp):
            return []
        if expr.is_Mul:
            return self._zeros_of_any(expr.args)
        if expr.is_Pow:
            return [] if expr.exp.is_negative else self.zeros(expr.base)
        if self.depth > 4:
            return None
        parts = self._tidy_terms(expr)
        if set(parts) <= {1}:
            return []
        expr = sp.Add(*(weight * shape for shape, weight in parts.items()))
        methods = (
            self._by_inverting,
            self._by_formula,
            self._by_ratio,
            self._by_joining_logarithms,
            self._by_substituting,
            self._by_squaring,
        )
        return next((roots for m in methods if (roots := m(expr)) is not None), None)

    def _tidy_terms(self, expr: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        """The terms of `expr`, rewritten so that x stands in as few places as may be."""
        parts = terms(expr, self.x)
        constant = parts.pop(sp.S.One, sp.S.Zero)
        varying = sp.Add(*(weight * self._tidy(shape) for shape, weight in parts.items()))
        whole = self._tidy(varying)
        return terms(constant + (whole if whole.count(self.x) == 1 else varying), self.x)

    def _tidy(self, expr: sp.Expr) -> sp.Expr:
        if expr.count(self.x) <= 1:
            return expr
        forms = [expr, sp.powsimp(expr, combine="exp"), factored(expr)]
        return min(forms, key=lambda form: form.count(self.x))

    def _deeper(self, x: sp.Symbol | None = None) -> Solver:
        return Solver(x or self.x, self.ranges, self.depth + 1)

    def _zeros_of_any(self, factors: Iterable[sp.Expr]) -> Roots:
        return _joined(self.zeros(factor) for factor in factors)

    def _by_inverting(self, expr: sp.Expr) -> Roots:
        """One shape and a constant: undo the outermost operation."""
        parts = terms(expr, self.x)
        constant = parts.pop(sp.S.One, sp.S.Zero)
        if len(parts) != 1:
            return None
        ((shape, weight),) = parts.items()
        value = -constant / weight
        if shape == self.x:
            return [value]
        if shape.is_Pow and not shape.exp.has(self.x):
            inner, values = shape.base, self._bases(shape, value)
        elif shape.is_Pow and not shape.base.has(self.x):
            inner, values = shape.exp, [sp.log(value) / sp.log(shape.base)]
        elif (known := OPERATIONS.get(shape.func)) and known.inverses:
            inner, values = shape.args[0], known.inverses(value)
        else:
            return None
        return self._zeros_of_any(inner - value for value in _real(values))

    def _bases(self, power: sp.Pow, value: sp.Expr) -> list[sp.Expr]:
        """The b with b^q = value."""
        q = power.exp
        if q == -1 or span(power.base, self.ranges).low >= 0 or (q.is_number and q % 1 != 0):
            return [value ** (1 / q)]
        if q.is_odd:
            return [sp.sign(value) * abs(value) ** (1 / q)]
        size = (value if q.is_even else abs(value)) ** (1 / q)
        return [-size, size]

    def _by_formula(self, expr: sp.Expr) -> Roots:
        """A ratio of polynomials whose numerator has factors of degree two at most."""
        if not (expr.is_rational_function(self.x) and is_small(expr)):
            return None
        numerator = sp.Poly(sp.together(expr).as_numer_denom()[0], self.x)
        if numerator.degree() <= 2:
            return self._quadratic(*(factored(numerator.nth(k)) for k in (2, 1, 0)))
        product = factored(numerator.as_expr()).as_independent(self.x, as_Add=False)[1]
        return None if product.is_Add else self._deeper().zeros(product)

    def _quadratic(self, a: sp.Expr, b: sp.Expr, c: sp.Expr) -> list[sp.Expr]:
        """In the form that suffers no cancellation, and keeps a root where a is zero."""
        if a == 0:
            return [-c / b] if b != 0 else []
        if b == 0:
            return [-sp.sqrt(-c / a), sp.sqrt(-c / a)]
        low, high = span(b, self.ranges)
        sign = 1 if low >= 0 else -1 if high <= 0 else sp.Piecewise((1, b >= 0), (-1, True))
        half = -(b + sign * sp.sqrt(factored(b**2 - 4 * a * c))) / 2
        return [half / a, c / half]

    def _by_ratio(self, expr: sp.Expr) -> Roots:
        """Two shapes and no constant, as in z / sqrt(x) - x: divide by one of them."""
        parts = terms(expr, self.x)
        if len(parts) != 2 or 1 in parts:
            return None
        (first, weight), (second, other) = parts.items()
        ratio = sp.powsimp(first / second, combine="exp")
        return self._deeper()._zeros_of_any([weight * ratio + other, second])

    def _by_joining_logarithms(self, expr: sp.Expr) -> Roots:
        """w log p - w log q + c, as the entropy of a coin gives."""
        parts = terms(expr, self.x)
        constant = parts.pop(sp.S.One, sp.S.Zero)
        if len(parts) < 2 or any(shape.func != sp.log for shape in parts):
            return None
        unit = next(iter(parts.values()))
        product = sp.Mul(*(shape.args[0] ** sp.cancel(w / unit) for shape, w in parts.items()))
        level = sp.Dummy(real=True)
        roots = self._deeper().zeros(product - level)
        return roots and [root.xreplace({level: sp.exp(-constant / unit)}) for root in roots]

    def _by_substituting(self, expr: sp.Expr) -> Roots:
        """All of x lies in one inner expression, such as exp(x) or x^2: solve for that first."""
        expr, w = expr.rewrite(_HYPERBOLIC, sp.exp), sp.Dummy(real=True)
        inner = (node for node in expr.atoms(sp.exp, sp.log, sp.Pow) if node.has(self.x))
        for node in sp.ordered(inner):
            outer = _in_terms_of(node, w, expr, self.x)
            if not outer.has(self.x) and _integer_powers(outer, w):
                values = self._deeper(w).zeros(outer)
                if values is not None:
                    return self._deeper()._zeros_of_any(node - v for v in _real(values))
        return None

    def _by_squaring(self, expr: sp.Expr) -> Roots:
        """p + q sqrt(b) is zero only where p^2 - q^2 b is."""
        radicals = {p for p in expr.atoms(sp.Pow) if p.has(self.x) and not p.exp.is_Integer}
        bases = {radical.base for radical in radicals}
        if len(bases) != 1 or not all((2 * p.exp).is_Integer for p in radicals):
            return None
        base, w = bases.pop(), sp.Dummy()
        linear = expr.xreplace({p: base ** (p.exp - sp.S.Half) * w for p in radicals})
        parts = terms(sp.expand_mul(linear), w)
        if not set(parts) <= {1, w}:
            return None
        p, q = parts.get(sp.S.One, 0), parts.get(w, 0)
        return self._deeper().zeros(p**2 - q**2 * base)


def direct_zeros(expr: sp.Expr, x: sp.Symbol, ranges: Ranges) -> list[sp.Expr]:
    roots = Solver(x, ranges).zeros(expr)
    if roots is None:
        raise GaveUp("no direct method solves the equation for the maximiser")
    return _real(roots)


def all_zeros(expr: sp.Expr, x: sp.Symbol, ranges: Ranges) -> list[sp.Expr]:
    """By a direct method, or else by SymPy's `solveset`. Raises GaveUp with the reason."""
    with suppress(GaveUp):
        return direct_zeros(expr, x, ranges)
    if obstacle := _obstacle(expr, x):
        raise GaveUp(obstacle)
    return _members(in_time(sp.solveset, expr, x, sp.S.Reals))


def _obstacle(expr: sp.Expr, x: sp.Symbol) -> str | None:
    """Why `solveset` would not give a finite set of real formulas."""
    functions = {node for node in expr.atoms(sp.Function) if node.has(x)}
    powers = {node for node in expr.atoms(sp.Pow) if node.has(x)}
    if any(isinstance(node, of_kind("periodic")) for node in functions):
        return "a periodic term gives the equation for the maximiser infinitely many roots"
    if expr.is_rational_function(x):
        return "the equation for the maximiser is a polynomial of degree three or more"
    unlike = any(
        f.func != g.func or _slope_ratio(f, g, x) not in _SIMPLE_RATIOS
        for f, g in combinations(sp.ordered(functions), 2)
    )
    if functions and (unlike or expr.xreplace(dict.fromkeys(functions, sp.Dummy())).has(x)):
        return "the equation for the maximiser is transcendental"
    if any(not p.exp.is_Integer for p in powers) and len(terms(expr, x)) > 2:
        return "the equation for the maximiser mixes powers that no formula inverts"
    return None


def _members(solutions: sp.Set) -> list[sp.Expr]:
    """A finite superset, with no complex intermediates."""
    if isinstance(solutions, sp.Union):
        return [root for part in solutions.args for root in _members(part)]
    if isinstance(solutions, sp.Complement):
        return _members(solutions.args[0])
    if isinstance(solutions, sp.Intersection):
        solutions = next((part for part in solutions.args if part.is_FiniteSet), solutions)
    if not solutions.is_FiniteSet:
        raise GaveUp("SymPy's solveset found no finite set of roots")
    roots = list(sp.ordered(solutions))
    for root in roots:
        cubic = any(p.exp.is_Rational and p.exp.q > 2 and p.base.is_Add for p in root.atoms(sp.Pow))
        foreign = any(f.func not in (sp.exp, sp.log, sp.Abs) for f in root.atoms(sp.Function))
        if cubic or foreign or root.has(sp.I, sp.CRootOf):
            raise GaveUp("the roots need complex numbers or special functions")
    return roots


def _in_terms_of(node: sp.Expr, w: sp.Symbol, expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """`expr` with w for `node`. With w = exp(x - 1), exp(2 x) becomes exp(2) w^2."""
    if not isinstance(node, sp.exp):
        return expr.subs(node, w)
    ratios = {other: _slope_ratio(other, node, x) for other in expr.atoms(sp.exp)}
    return expr.xreplace(
        {
            other: w**ratio * sp.exp(sp.expand_mul(other.exp - ratio * node.exp))
            for other, ratio in ratios.items()
            if ratio.is_Integer
        }
    )


def _slope_ratio(first: sp.Function, second: sp.Function, x: sp.Symbol) -> sp.Expr:
    ratio = first.args[0].diff(x) / second.args[0].diff(x)
    return sp.Integer(ratio) if ratio.is_Float and float(ratio).is_integer() else ratio


def _integer_powers(expr: sp.Expr, w: sp.Symbol) -> bool:
    return all(p.exp.is_Integer for p in expr.atoms(sp.Pow) if p.base == w)


def _real(values: Iterable[sp.Expr]) -> list[sp.Expr]:
    never = (sp.I, sp.nan, sp.zoo, sp.oo, -sp.oo)
    return [v for v in values if not v.has(*never) and not (v.is_number and not v.is_real)]


def _joined(lists: Iterable[Roots]) -> Roots:
    joined = []
    for roots in lists:
        if roots is None:
            return None
        joined += roots
    return joined
