"""Constraints that only bound one control each, by a formula that may hold m or t.

They narrow the box of the sup, and need no multiplier.
"""

from dataclasses import replace

import sympy as sp

from mfcp_compiler.problem.form import Constraint, ControlFamily, Form
from mfcp_compiler.problem.nodes import Control
from mfcp_compiler.symbolic.formulas import substitute
from mfcp_compiler.symbolic.ranges import indices_of, range_of

_TINY = sp.Float(1e-100)


def priced(form: Form) -> list[Constraint]:
    """The constraints whose multipliers enter the sup."""
    with_controls = (x for x in form.constraints if x.excess.has(Control))
    return [x for x in with_controls if _as_bound(form, x) is None]


def narrowed(form: Form) -> dict[str, ControlFamily]:
    """Each family of controls, with the bounds that hold in the sup. They never cross."""
    families = {family.name: family for family in form.controls}
    for constraint in form.constraints:
        if found := _as_bound(form, constraint):
            name, limit, is_upper = found
            old = families[name]
            inside = sp.Min(sp.Max(limit, old.lower, evaluate=False), old.upper, evaluate=False)
            sides = (
                ["lower", "upper"]
                if constraint.sign == "=="
                else ["upper" if is_upper else "lower"]
            )
            families[name] = replace(old, **dict.fromkeys(sides, inside))
    return families


def _as_bound(form: Form, constraint: Constraint) -> tuple[str, sp.Expr, bool] | None:
    """The family, its limit in its own indices, and whether that is an upper one."""
    excess, members = constraint.excess, constraint.members
    if constraint.kind != "resource" or len(controls := excess.atoms(Control)) != 1:
        return None
    (control,) = controls
    (family,) = (x for x in form.controls if x.name == control.name)
    is_whole = (members.shape, members.neighbours) == (
        family.members.shape,
        family.members.neighbours,
    )
    if not is_whole or control.subscripts != members.indices:
        return None
    if (line := _line(excess, control)) is None:
        return None
    slope, rest = line
    low, high = range_of(form, slope, indices_of(members))
    if low < 0 < high or low == high == 0:
        return None
    if low <= 0 <= high:  # where the slope is 0, so is any effect of the control
        slope, rest = slope + (_TINY if high > 0 else -_TINY), rest - sp.sqrt(_TINY)
    renamed = dict(zip(members.indices, family.members.indices, strict=True))
    return family.name, substitute(-rest / slope, renamed), high > 0


def _line(formula: sp.Expr, x: Control) -> tuple[sp.Expr, sp.Expr] | None:
    """a and b, where the formula is a x + b."""
    if not formula.has(x):
        return sp.S.Zero, formula
    if formula == x:
        return sp.S.One, sp.S.Zero
    varying, fixed = sp.sift(formula.args, lambda part: part.has(x), binary=True)
    lines = [line for part in varying if (line := _line(part, x))]
    if len(lines) < len(varying) or not (formula.is_Add or (formula.is_Mul and len(lines) == 1)):
        return None
    slopes, rests = zip(*lines, strict=True)
    if formula.is_Add:
        return sp.Add(*slopes), sp.Add(*rests, *fixed)
    return sp.Mul(*slopes, *fixed), sp.Mul(*rests, *fixed)
