"""The sup over one block of controls: an ordered list of rules that ends in a numeric solver."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import sympy as sp

from mfcp_compiler.symbolic.calculus import derivative, terms
from mfcp_compiler.symbolic.convexity import Prover, is_concave
from mfcp_compiler.symbolic.deadline import GaveUp
from mfcp_compiler.symbolic.growth import may_be_infinite
from mfcp_compiler.symbolic.intervals import box_of, ranges_of, span
from mfcp_compiler.symbolic.pieces import cut
from mfcp_compiler.symbolic.premises import weakest
from mfcp_compiler.symbolic.roots import all_zeros, direct_zeros
from mfcp_compiler.symbolic.sup import (
    Candidates,
    CoupledObjective,
    Formula,
    Numeric,
    Objective,
    Ranges,
    Sup,
)

MOST_CANDIDATES = 64

Points = tuple[sp.Expr, ...]
RootFinder = Callable[[sp.Expr, sp.Symbol, Ranges], list[sp.Expr]]


def solve(objective: Objective) -> Sup:
    """The answer of the first rule that applies."""
    objective = replace(objective, gain=_with_exact_halves(objective.gain))
    for rule in (_constant, _linear, _quadratic, _power):
        if formula := rule(objective):
            return replace(formula, assumed=_assumptions(objective, rule))
    try:
        return _candidates(objective)
    except GaveUp as obstacle:
        return numeric(objective, str(obstacle))


def numeric(objective: Objective, reason: str) -> Numeric:
    """The last rule, which always applies."""
    infinite = may_be_infinite(objective)
    if is_concave(objective):
        return Numeric(
            rule="safeguarded Newton",
            reason=f"{reason}; the cost is convex",
            convex=True,
            certified=True,
            assumed=_assumptions(objective, is_concave),
            may_be_infinite=infinite,
        )
    points, edges = _landmarks(objective)
    return Numeric(
        rule="grid and polish",
        reason=f"{reason}; the cost is not proved convex",
        convex=False,
        certified=False,
        points=points,
        edges=edges,
        may_be_infinite=infinite,
    )


def solve_coupled(objective: CoupledObjective) -> Numeric:
    def is_proved(ranges: Ranges) -> bool:
        return Prover(objective.controls, ranges).convex(objective.gain, -1)

    unbounded = any(math.isinf(end) for box in objective.controls.values() for end in box)
    if not is_proved(objective.ranges):
        return Numeric(
            rule="projected gradient from many starts",
            reason="the controls are coupled, and the cost is not proved convex",
            convex=False,
            certified=False,
            may_be_infinite=unbounded,
        )
    smooth = Prover(objective.controls, objective.ranges).smooth(objective.gain)
    flaw = ", but a bound is infinite" if unbounded else "" if smooth else ", but it has a kink"
    return Numeric(
        rule="accelerated projected gradient",
        reason=f"the controls are coupled; the cost is convex{flaw}",
        convex=True,
        certified=not flaw,
        assumed=weakest(objective.ranges, is_proved),
        may_be_infinite=unbounded,
    )


def _constant(objective: Objective) -> Formula | None:
    if objective.gain.has(objective.control) or math.isinf(box_of(objective).low):
        return None
    reason = "the control changes nothing"
    return Formula(rule="constant", reason=reason, maximiser=objective.lower)


def _linear(objective: Objective) -> Formula | None:
    match _polynomial(objective):
        case [slope] if all(map(math.isfinite, box_of(objective))):
            return Formula(
                rule="bang-bang",
                reason="the cost and the rates are linear in the control",
                maximiser=sp.Piecewise((objective.upper, slope > 0), (objective.lower, True)),
            )
    return None


def _quadratic(objective: Objective) -> Formula | None:
    match _polynomial(objective):
        case [slope, bend] if span(bend, objective.ranges).high < 0:
            return Formula(
                rule="quadratic",
                reason="the cost is quadratic with a positive weight",
                maximiser=_clipped(_quotient(slope, -bend), objective),
            )
    return None


def _power(objective: Objective) -> Formula | None:
    """slope * a - weight * a^q, for a >= 0."""
    x, ranges = objective.control, objective.ranges
    shapes = terms(objective.gain, x)
    shapes.pop(sp.S.One, None)
    slope = shapes.pop(x, sp.S.Zero)
    match [(*shape.as_base_exp(), -weight) for shape, weight in shapes.items()]:
        case [(base, q, weight)] if base == x and not q.has(x) and box_of(objective).low >= 0:
            if span(q, ranges).low > 1 and span(weight, ranges).low > 0:
                root = sp.Max(slope / (q * weight), 0, evaluate=False) ** (1 / (q - 1))
                reason = "the cost is a power above 1 with a positive weight"
                return Formula(rule="power", reason=reason, maximiser=_clipped(root, objective))
    return None


def _candidates(objective: Objective) -> Candidates:
    """A maximum lies at a bound, where the gain is not smooth, or where its slope is zero."""
    points, edges = found = _critical_points(objective, all_zeros)
    if len(points) + len(edges) > MOST_CANDIDATES:
        raise GaveUp(f"there are more than {MOST_CANDIDATES} candidates")

    def still_holds(other: Objective) -> bool:
        with suppress(GaveUp):
            return _critical_points(other, direct_zeros) == found
        return False

    return Candidates(
        rule="candidates",
        reason="the best of the bounds, the breakpoints and the stationary points",
        points=points,
        edges=edges,
        assumed=_assumptions(objective, still_holds),
        may_be_infinite=may_be_infinite(objective),
    )


def _critical_points(objective: Objective, find: RootFinder) -> tuple[Points, Points]:
    x = objective.control
    pieces = cut(objective.gain, x, ranges_of(objective))
    slopes = dict.fromkeys(derivative(piece, x) for piece in pieces.smooth)
    points = _zeros([*slopes, *pieces.kinks], objective, find)
    edges = _zeros(pieces.breaks, objective, find)
    known = (*edges, objective.lower, objective.upper)
    return tuple(point for point in points if point not in known), edges


def _landmarks(objective: Objective) -> tuple[Points, Points]:
    """Where to look besides the grid: breakpoints, and the centres of bumps and steps."""
    x = objective.control

    def find(expr: sp.Expr, x: sp.Symbol, ranges: Ranges) -> list[sp.Expr]:
        with suppress(GaveUp):
            return direct_zeros(expr, x, ranges)
        return []

    try:
        pieces = cut(objective.gain, x, ranges_of(objective))
    except GaveUp:
        return (), ()
    nodes = sp.ordered({n for piece in pieces.smooth for n in piece.atoms(sp.Function, sp.Pow)})
    inner = [n.args[0] for n in nodes if not (n.is_Pow and n.exp.is_Integer and n.exp > 0)]
    centres = [*pieces.kinks, *inner, *(derivative(expr, x) for expr in inner)]
    return _zeros(centres, objective, find), _zeros(pieces.breaks, objective, find)


def _zeros(expressions: Iterable[sp.Expr], objective: Objective, find: RootFinder) -> Points:
    x, ranges = objective.control, ranges_of(objective)
    return tuple(dict.fromkeys(root for expr in expressions for root in find(expr, x, ranges)))


def _polynomial(objective: Objective) -> list[sp.Expr] | None:
    """The gain's first and second derivative at zero, up to its degree, if that is at most 2."""
    x = objective.control
    if not objective.gain.is_polynomial(x):
        return None
    slope = derivative(objective.gain, x)
    bend = derivative(slope, x)
    if bend.has(x):
        return None
    return [slope.xreplace({x: sp.S.Zero}), *([bend] if bend != 0 else [])]


def _with_exact_halves(gain: sp.Expr) -> sp.Expr:
    """a**1.5 becomes a**(3/2), which squaring can solve."""
    halves = [number for number in gain.atoms(sp.Float) if 2 * float(number) % 1 == 0]
    return gain.xreplace({number: sp.Rational(number) for number in halves})


def _quotient(numerator: sp.Expr, denominator: sp.Expr) -> sp.Expr:
    """Divided term by term if that is shorter, as b - z / c is."""
    apart = sp.Add(*(term / denominator for term in sp.Add.make_args(numerator)))
    return min(numerator / denominator, apart, key=sp.count_ops)


def _clipped(root: sp.Expr, objective: Objective) -> sp.Expr:
    never_negative = root.is_Pow and span(root.base, {}).low >= 0
    if objective.lower != -sp.oo and not (objective.lower == 0 and never_negative):
        root = sp.Max(root, objective.lower, evaluate=False)
    return root if objective.upper == sp.oo else sp.Min(root, objective.upper, evaluate=False)


def _assumptions(objective: Objective, holds: Callable[[Objective], object]) -> Points:
    return weakest(objective.ranges, lambda ranges: bool(holds(replace(objective, ranges=ranges))))
