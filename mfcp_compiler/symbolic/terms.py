"""The gain -sum_e m_i Q_e z_e - F as a list of terms, each as plain in the controls as can be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import sympy as sp

from mfcp_compiler.problem.form import Constraint, Form, Members
from mfcp_compiler.problem.nodes import Control, EdgeSum, Mass, Parameter, Total
from mfcp_compiler.symbolic.formulas import FreeMultiplier, Multiplier, Over, Paid, Price, summed
from mfcp_compiler.symbolic.moving_bounds import priced
from mfcp_compiler.symbolic.ranges import indices_of

MOST_MONOMIALS = 256


@dataclass(frozen=True)
class Term:
    """The sum over `over`, where all `conditions` hold, of (mass in `state`) * weight * shape.

    Only the shape holds controls. With no state, there is no factor of mass.
    """

    over: Over
    conditions: tuple[sp.Basic, ...]
    state: Mass | None
    weight: sp.Expr
    shape: sp.Expr


def gain_terms(form: Form) -> list[Term]:
    """Terms that no control enters are left out."""
    moves = [
        (edge.members, edge.mover, -Price.of(str(n), *edge.members.indices), edge.rate)
        for n, edge in enumerate(form.edges)
    ]
    costs = [
        (
            x.members,
            x.state,
            sp.S.NegativeOne if x.per_jump is None else -Paid.of("paid"),
            x.formula,
        )
        for x in form.running
    ]
    terms = [
        term
        for n, (members, state, weight, shape) in enumerate([*moves, *costs])
        for term in _separated(Term(*_extent(members, n), state, weight, shape))
    ]
    return terms + [term for x in priced(form) for term in constraint_terms(form, x)]


def constraint_terms(form: Form, constraint: Constraint) -> list[Term]:
    """Less its multiplier times its excess. A factor of mass tells in which state a term acts."""
    node = FreeMultiplier if constraint.sign == "==" else Multiplier
    price = node.of(constraint.name, *constraint.members.indices)
    whole = Term(indices_of(constraint.members), (), None, -price, constraint.excess)
    terms = []
    for term in _separated(whole):
        masses = [x for x in sp.Mul.make_args(term.weight) if isinstance(x, Mass)]
        if form.graph is not None:
            masses = [Mass.of("m", min(term.shape.atoms(Control), key=str).subscripts[0])]
        if len(masses) == 1:
            term = replace(term, state=masses[0], weight=term.weight / masses[0])
        terms.append(term)
    return terms


def box(members: Members) -> Over | None:
    """The range of each index, if the members are all their combinations."""
    if members.complete or not len(members):
        return None
    if members.rows is None:
        return dict(zip(members.indices, map(range, members.shape), strict=True))
    ranges = {k: range(x.min(), x.max() + 1) for k, x in members.columns().items()}
    return ranges if np.prod([len(r) for r in ranges.values()]) == len(members) else None


def with_memberships(form: Form) -> Form:
    """Add a parameter for each family that is no box: 1 at its members and 0 elsewhere."""
    tables = {}
    for n, members in enumerate(
        [x.members for x in form.edges] + [x.members for x in form.running]
    ):
        if not members.neighbours and box(members) is None:
            table = tables[_membership(n)] = np.zeros(members.shape)
            table[tuple(members.columns().values())] = 1
    return replace(form, parameters={**form.parameters, **tables})


def expanded(term: Term) -> list[Term]:
    """The term with its products and whole powers multiplied out, unless that is long."""
    monomials = _monomials(term.shape)
    if len(monomials) > MOST_MONOMIALS or monomials == [term.shape]:
        return [term]
    return list(_separated(replace(term, shape=sp.Add(*monomials)), expand=False))


def _membership(n: int) -> str:
    return f"in family {n}"


def _extent(members: Members, n: int) -> tuple[Over, tuple[sp.Basic, ...]]:
    grid = indices_of(members)
    if members.neighbours:
        return grid, ()
    if (ranges := box(members)) is not None:
        return ranges, ()
    return grid, (sp.Gt(Parameter.of(_membership(n), *members.indices), 0, evaluate=False),)


def _separated(term: Term, expand: bool = True) -> Iterator[Term]:
    if not term.shape.has(Control):
        return
    if parts := _parts(term):
        for part in parts:
            yield from _separated(part, expand)
    elif expand and _is_tangled(term) and not any(map(_is_tangled, parts := expanded(term))):
        yield from parts
    else:
        yield term


def _parts(term: Term) -> list[Term]:
    """One step of taking a term apart, or nothing if it has no parts."""
    shape = term.shape
    if shape.is_Add:
        return [replace(term, shape=arg) for arg in shape.args]
    if shape.is_Mul:
        varying, constant = sp.sift(shape.args, lambda x: x.has(Control), binary=True)
        weight = sp.Mul(term.weight, *constant)
        return [replace(term, weight=weight, shape=sp.Mul(*varying))] if constant else []
    if isinstance(shape, Total) and not (isinstance(shape, EdgeSum) and None in term.over.values()):
        return [replace(term, over={**term.over, **summed(shape)}, shape=shape.body)]
    if isinstance(shape, sp.Piecewise) and not any(test.has(Control) for _, test in shape.args):
        return list(_branches(term))
    return []


def _branches(term: Term) -> Iterator[Term]:
    failed = term.conditions
    for value, test in term.shape.args:
        yield replace(term, conditions=failed if test is sp.true else (*failed, test), shape=value)
        failed = (*failed, sp.Not(test, evaluate=False))


def _is_tangled(term: Term) -> bool:
    sums = term.shape.atoms(Total)
    return len(term.shape.atoms(Control)) > 1 or any(total.has(Control) for total in sums)


def _monomials(shape: sp.Expr) -> list[sp.Expr]:
    if not shape.has(Control):
        return [shape]
    if shape.is_Add:
        return [monomial for arg in shape.args for monomial in _monomials(arg)]
    if shape.is_Mul:
        factors = [_monomials(arg) for arg in shape.args]
    elif shape.is_Pow and shape.exp.is_Integer and shape.exp > 1:
        factors = [_monomials(shape.base)] * int(shape.exp)
    else:
        return [shape]
    if np.prod([float(len(factor)) for factor in factors]) > MOST_MONOMIALS:
        return [shape]
    return [sp.Mul(*choice) for choice in product(*factors)]
