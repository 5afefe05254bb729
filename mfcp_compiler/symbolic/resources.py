"""How the sup keeps the shared resources: by a search for each one's multiplier, or numerically."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from mfcp_compiler.problem.evaluate import evaluate
from mfcp_compiler.problem.form import Constraint, Form
from mfcp_compiler.problem.nodes import Control
from mfcp_compiler.symbolic.convexity import is_concave
from mfcp_compiler.symbolic.formulas import Multiplier, is_static, only_where
from mfcp_compiler.symbolic.moving_bounds import priced
from mfcp_compiler.symbolic.ranges import tabulate
from mfcp_compiler.symbolic.solved import SolvedBlock
from mfcp_compiler.symbolic.sup import Formula, Numeric
from mfcp_compiler.symbolic.terms import constraint_terms


@dataclass(frozen=True, eq=False)
class ResourceRule:
    names: tuple[str, ...]
    convex: bool
    """Whether the costs and the resources are proved convex in the controls that they share."""
    owners: dict[str, np.ndarray] | None
    """For some families, the one row among all constraints that moves each control, or -1.

    None if the multipliers cannot be found one by one.
    """

    @property
    def reason(self) -> str:
        if self.owners is not None:
            return (
                "each multiplier is one more price, found by bisection. "
                "Where controls tie at that price, they share what is left"
            )
        cause = "they share controls" if self.convex else "the problem is not proved convex"
        return f"{cause}, so where one binds an interior-point solver takes the feasible set"


def resource_rule(form: Form, sups: Sequence[SolvedBlock]) -> ResourceRule | None:
    resources = [x for x in priced(form) if x.kind == "resource"]
    if not resources:
        return None
    names = tuple(x.name for x in resources)
    touched = [x for x in sups if any(y.name in names for y in x.block.gain.atoms(Multiplier))]
    convex = all(map(_is_concave, touched))
    owners = [_owners(form, resources, solved) for solved in touched]
    if not convex or None in owners:
        return ResourceRule(names, convex, None)
    return ResourceRule(names, True, {k: x for part in owners for k, x in (part or {}).items()})


def first_rows(form: Form) -> dict[str, int]:
    """Where each constraint starts, with all members of all constraints end to end."""
    ends = np.cumsum([0, *(len(x.members) for x in form.constraints)]).tolist()
    return {x.name: start for x, start in zip(form.constraints, ends, strict=False)}


def _is_concave(solved: SolvedBlock) -> bool:
    if isinstance(solved.answer, Numeric):
        return solved.answer.convex
    assert solved.objective is not None
    return isinstance(solved.answer, Formula) or is_concave(solved.objective)


def _owners(
    form: Form, resources: list[Constraint], solved: SolvedBlock
) -> dict[str, np.ndarray] | None:
    """None if one of the block's sups meets two rows."""
    block, families = solved.block, {x.name: x for x in form.controls}
    shape = tuple(families[block.controls[0]].members.shape[axis] for axis in block.axes)
    total, starts = sum(len(x.members) for x in form.constraints) + 1, first_rows(form)
    pairs = [np.zeros(0, int)]
    for constraint in resources:
        members = constraint.members
        flat = _flat(members.indices, members.shape)
        codes = evaluate(form, flat, members)
        for term in constraint_terms(form, constraint):
            for control in (x for x in term.shape.atoms(Control) if x.name in block.controls):
                subscripts = [control.subscripts[axis] for axis in block.axes]
                if not sp.Tuple(*subscripts).free_symbols <= set(term.over):
                    return None
                pair = _flat(subscripts, shape) * int(np.prod(members.shape)) + flat + 1
                tests = [test for test in term.conditions if is_static(test)]
                found = (
                    np.unique(tabulate(form, only_where(pair, tests), term.over)).astype(int) - 1
                )
                sup, member = np.divmod(found[found >= 0], int(np.prod(members.shape)))
                pairs.append(sup * total + starts[constraint.name] + np.searchsorted(codes, member))
    sup, row = np.divmod(np.unique(np.concatenate(pairs)), total)
    if len(np.unique(sup)) < len(sup):
        return None
    owner = np.full(int(np.prod(shape)), -1)
    owner[sup] = row
    owners = {}
    for name in block.controls:
        columns = list(families[name].members.columns().values())
        at = np.ravel_multi_index([columns[axis] for axis in block.axes], shape) if shape else 0
        owners[name] = np.broadcast_to(owner[at], len(families[name].members))
    return owners


def _flat(subscripts: Sequence[sp.Expr], shape: Sequence[int]) -> sp.Expr:
    place = sp.S.Zero
    for subscript, size in zip(subscripts, shape, strict=True):
        place = place * size + subscript
    return place
