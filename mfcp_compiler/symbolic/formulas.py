"""The nodes that a gain adds to lowered formulas, and rewriting that keeps their meaning."""

from collections.abc import Container, Mapping, Sequence

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from mfcp_compiler.problem.algebra import piecewise
from mfcp_compiler.problem.form import Form
from mfcp_compiler.problem.nodes import (
    Control,
    Entry,
    Mass,
    RangeSum,
    Series,
    Total,
    free_indices,
    index,
    t,
)

Over = Mapping[sp.Symbol, range | None]
"""The values of each index. None stands for the states that `i` can jump to."""


class Price(Entry):
    """The price z of an edge. Its name is the number of the edge's family."""

    def _sympystr(self, printer: sp.printing.StrPrinter) -> str:
        return "z" + super()._sympystr(printer)


class Paid(Entry):
    """The factor of the costs per jump: 1, but 0 when the idle control is sought."""


class Multiplier(Entry):
    """The price of the constraint of that name, which is not negative."""


class FreeMultiplier(Multiplier):
    """That of an equality."""


def price_ends(form: Form, price: Price) -> tuple[Mass, Mass]:
    edge = form.edges[int(price.name)]
    at = dict(zip(edge.members.indices, price.subscripts, strict=True))
    return substitute(edge.source, at), substitute(edge.target, at)


def is_static(formula: sp.Basic) -> bool:
    """Whether parameters and indices alone decide its value."""
    return not formula.has(t, Mass, Control, Series, Price, Paid, Multiplier)


def is_singular(node: sp.Basic) -> bool:
    """Whether this node or its slope is undefined at some value of its first argument."""
    whole_power = node.is_Pow and node.exp.is_Integer and node.exp >= 0
    return isinstance(node, sp.log | sp.Pow) and not whole_power


def summed(total: Total) -> Over:
    return {total.index: total.range if isinstance(total, RangeSum) else None}


def fresh(k: sp.Symbol, taken: Container[sp.Basic]) -> sp.Symbol:
    while k in taken:
        k = index(k.name + "_")
    return k


def rebuild(node: sp.Basic, args: Sequence[sp.Basic]) -> sp.Basic:
    """The node with other arguments. Only arithmetic is simplified: SymPy errs on the rest."""
    if tuple(args) == node.args:
        return node
    if isinstance(node, sp.Add | sp.Mul | sp.Pow | Entry | Total):
        return node.func(*args)
    if isinstance(node, ExprCondPair):
        return sp.Basic.__new__(ExprCondPair, *args)
    if isinstance(node, sp.Piecewise):
        return piecewise([pair.args for pair in args])
    return node.func(*args, evaluate=False)


def substitute(formula: sp.Basic, values: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
    """Replace nodes all at once, renaming any sum's index that would capture a new value."""
    if formula in values:
        return values[formula]
    if isinstance(formula, Total):
        k = formula.index
        values = {old: new for old, new in values.items() if old != k and formula.has(old)}
        incoming = set().union(*map(free_indices, values.values()))
        if k in incoming:
            values[k] = fresh(k, incoming | formula.atoms(sp.Symbol))
    return rebuild(formula, [substitute(arg, values) for arg in formula.args])


def only_where(value: sp.Expr, conditions: Sequence[sp.Basic]) -> sp.Expr:
    if not conditions:
        return value
    test = sp.And(*conditions, evaluate=False) if len(conditions) > 1 else conditions[0]
    return piecewise([(value, test), (sp.S.Zero, sp.true)])
