"""Controls that a gain couples only through one number, such as their sum."""

from collections.abc import Iterator

import sympy as sp

from mfcp_compiler.problem.nodes import Control, Total


def aggregate_of(gain: sp.Expr) -> sp.Expr | None:
    """S, if the gain is a sum of terms in one control each and of terms in S alone.

    S is itself a sum of terms in one control each.
    """
    coupled = [term for term in sp.Add.make_args(gain) if not _is_separable(term)]
    found = {part for term in coupled for part in _parts(term)}
    aggregate = found.pop() if len(found) == 1 else None
    return aggregate if aggregate is not None and _is_separable(aggregate) else None


def _is_separable(formula: sp.Basic) -> bool:
    varying = [x for x in formula.args if x.has(Control)]
    if formula.is_Add or isinstance(formula, Total) or (formula.is_Mul and len(varying) == 1):
        return all(map(_is_separable, varying))
    summed = any(total.has(Control) for total in formula.atoms(Total))
    return len(formula.atoms(Control)) <= 1 and not summed


def _parts(formula: sp.Basic) -> Iterator[sp.Basic]:
    """The sums and the lone controls through which a formula reads the controls."""
    varying = [x for x in formula.args if x.has(Control)]
    is_sum = formula.is_Add and len(varying) > 1 and _is_separable(formula)
    if is_sum or isinstance(formula, Control | Total):
        yield formula
    else:
        for argument in varying:
            yield from _parts(argument)
