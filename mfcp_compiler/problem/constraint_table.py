"""The table [constraints]: caps, shared resources, budgets and final targets."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits, syntax
from mfcp_compiler.problem.declarations import name_and_indices
from mfcp_compiler.problem.evaluate import evaluate, is_fixed
from mfcp_compiler.problem.form import Constraint, Form, Members
from mfcp_compiler.problem.namespace import Namespace
from mfcp_compiler.problem.nodes import Control, Mass, Total, j
from mfcp_compiler.problem.reader import INTEGRAL, WRAPPERS
from mfcp_compiler.problem.scope import Scope, running
from mfcp_compiler.problem.source import Place

_SIGNS = {ast.LtE: "<=", ast.GtE: ">=", ast.Eq: "=="}
_MIRRORED = {"<=": ">=", ">=": "<=", "==": "=="}
_ROUNDING = 1e-9


def read_constraints(names: Namespace) -> tuple[Constraint, ...]:
    found: dict[str, Constraint] = {}
    for key, place in names.source.at("constraints").entries():
        with place.blamed():
            for constraint in _read(names, key, place):
                if found.setdefault(constraint.name, constraint) is not constraint:
                    raise ProblemError(f"two constraints are called '{constraint.name}'.")
    return tuple(found.values())


def require_kept_at_initial(names: Namespace, form: Form) -> None:
    for cap in (x for x in form.constraints if x.kind == "cap"):
        left, bound, excess = (
            evaluate(form, x, cap.members, t=0.0, m=form.initial)
            for x in (cap.left, cap.bound, cap.excess)
        )
        excess = np.abs(excess) if cap.sign == "==" else excess
        for k in np.flatnonzero(excess > _ROUNDING * (np.abs(bound) + form.initial.sum())):
            raise names.source.at("constraints").error(
                f"`initial` already breaks the constraint '{cap.member_names[k]}': {left[k]:.6g} "
                f"is not {cap.sign} {bound[k]:.6g}. Ease it, or for a target at T write final(...)."
            )


def _read(names: Namespace, key: str, place: Place) -> Iterator[Constraint]:
    """A chain such as lo <= x <= hi gives two."""
    name, indices = name_and_indices("constraint", key, place)
    formula = names.formula(place)
    tree = formula.tree
    if not (isinstance(tree, ast.Compare) and all(type(op) in _SIGNS for op in tree.ops)):
        raise ProblemError(
            f"the constraint '{name}' must be one comparison by <=, >= or ==, "
            'such as "m[I] <= 0.1".'
        )
    members, wrapper = _members(names, indices), _wrapper(names, formula)
    scope = running("a constraint")
    if wrapper:
        scope = Scope(f"outside {wrapper}(...), a constraint", wrapper=wrapper)
    scope = replace(scope, neighbours=frozenset([j] * members.neighbours))
    texts = map(formula.spelled, [tree.left, *tree.comparators])
    sides = [names.read(place, scope, members, text) for text in texts]
    for n, op in enumerate(tree.ops):
        left, sign, bound = _oriented(sides[n], _SIGNS[type(op)], sides[n + 1])
        if wrapper == "integral":
            integrand, constant = _integrand(left - bound)
            left, bound = integrand, -constant
        own = name if len(tree.ops) == 1 else f"{name} ({n + 1})"
        if not (left - bound).has(Mass, Control):
            raise ProblemError(
                f"the constraint '{own}' holds no control and no mass, so no decision bears on it."
            )
        at_all_times = "resource" if (left - bound).has(Control) else "cap"
        kind: Any = {"integral": "budget", "final": "target"}.get(wrapper, at_all_times)
        yield Constraint(own, members, kind, left, sign, bound, _labels(names, own, members))


def _members(names: Namespace, indices: tuple[str, ...]) -> Members:
    if not names.named and "j" in indices:
        if indices != ("i", "j"):
            raise ProblemError('a constraint on each edge takes both its ends: "road[i, j]".')
        members = names.graph()
    else:
        members = names.members(indices)
    if len(members) > limits.CONSTRAINTS:
        raise ProblemError(f"this family has more than {limits.CONSTRAINTS:,} members, the limit.")
    return members


def _wrapper(names: Namespace, formula: syntax.Parsed) -> str:
    calls = (x for x in ast.walk(formula.tree) if isinstance(x, ast.Call))
    called = sorted({formula.spelled(x.func) for x in calls} & {*WRAPPERS})
    if len(called) > 1:
        raise ProblemError("a constraint takes either integral(...) or final(...), not both.")
    if called == ["final"] and np.isinf(names.top_level("T")):
        raise ProblemError("with T = inf nothing is final. Give a horizon, or leave this out.")
    return "".join(called)


def _oriented(left: sp.Expr, sign: Any, right: sp.Expr) -> tuple[sp.Expr, Any, sp.Expr]:
    """The bound is the side that decisions bear on less."""

    def rank(side: sp.Expr) -> tuple[bool, ...]:
        return side.has(INTEGRAL), side.has(Control), side.has(Mass), not is_fixed(side)

    return (right, _MIRRORED[sign], left) if rank(right) > rank(left) else (left, sign, right)


def _integrand(formula: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """x and c, where the formula is integral(x) + c."""
    if not formula.has(INTEGRAL):
        return sp.S.Zero, formula
    if formula == INTEGRAL:
        return sp.S.One, sp.S.Zero
    if formula.is_Add:
        integrands, constants = zip(*map(_integrand, formula.args), strict=True)
        return sp.Add(*integrands), sp.Add(*constants)
    if isinstance(formula, Total):
        inside, constant = (
            x and formula.func(x, *formula.args[1:]) for x in _integrand(formula.body)
        )
        return inside, constant
    marked, factors = sp.sift(formula.args, lambda x: x.has(INTEGRAL), binary=True)
    if not (formula.is_Mul and len(marked) == 1):
        raise ProblemError("integrals can only be added up, and multiplied by numbers.")
    inside, constant = _integrand(marked[0])
    return sp.Mul(*factors, inside), sp.Mul(*factors, constant)


def _labels(names: Namespace, name: str, members: Members) -> tuple[str, ...]:
    if not members.indices:
        return (name,)
    axes = names.member_names(k.name for k in members.indices)
    columns = (np.take(x, at) for x, at in zip(axes, members.columns().values(), strict=True))
    between = "->" if members.neighbours else ", "
    return tuple(f"{name}[{between.join(row)}]" for row in zip(*columns, strict=True))
