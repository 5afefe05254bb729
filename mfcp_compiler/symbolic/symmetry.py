"""Which states can be swapped, as the formulas and the parameters' values prove.

A formula reads a state through m[k] and a[j], and through tables that its indices and the
parameters settle. Two states can be swapped if that leaves every such table as it was.
"""

from collections.abc import Iterator

import numpy as np
import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from mfcp_compiler.problem.evaluate import evaluate
from mfcp_compiler.problem.form import Form, Members
from mfcp_compiler.problem.nodes import Control, Mass, RangeSum, Total, free_indices, i, j
from mfcp_compiler.symbolic.formulas import is_static

_LEAST_DENSITY = 0.1
"""Alike states have the same neighbours, so a sparser graph has few, and d^2 numbers are dear."""


def classes_of_states(form: Form) -> tuple[int, ...] | None:
    """For each state its class, or None if no two are proved alike."""
    d, graph = form.size, form.graph
    if graph is None or form.constraints or len(graph) < _LEAST_DENSITY * d**2:
        return None
    formulas = [
        *(edge.rate for edge in form.edges),
        *(cost.formula for cost in (*form.running, *form.terminal)),
        *(bound for family in form.controls for bound in (family.lower, family.upper)),
    ]
    tables = [table for formula in formulas for table in _tables(form, graph, formula)]
    if not graph.complete:
        tables.append(_on_edges(graph, np.ones(len(graph))))
    classes = np.zeros(d, int)
    for table in tables:
        marks = table if table.ndim == 1 else _twins(np.nan_to_num(table))
        classes = np.unique([classes, marks], axis=1, return_inverse=True)[1].ravel()
    return tuple(classes.tolist()) if classes.max() < d - 1 else None


def _tables(form: Form, graph: Members, node: sp.Basic) -> Iterator[np.ndarray]:
    """Arrays (d,) and (d, d). Whatever is not understood gives one that tells all states apart."""
    states = np.arange(form.size)
    if is_static(node) and not isinstance(node, ExprCondPair):
        indices = tuple(sorted(free_indices(node), key=str))
        if indices == (i, j):
            yield _on_edges(graph, evaluate(form, node, graph))
        elif len(indices) > 2:
            yield states
        elif indices:
            members = Members(indices, (form.size,) * len(indices))
            yield evaluate(form, node, members).astype(float).reshape(members.shape)
    elif isinstance(node, Mass | Control):
        for k in node.subscripts:
            if not k.is_Symbol:
                yield states == int(k) if k.is_Integer else states
    elif isinstance(node, RangeSum) and node.range != range(form.size):
        yield states
    else:
        for argument in [node.body] if isinstance(node, Total) else node.args:
            yield from _tables(form, graph, argument)


def _on_edges(graph: Members, values: np.ndarray) -> np.ndarray:
    table = np.zeros(graph.shape)
    table[tuple(graph.columns().values())] = values
    return table


def _twins(table: np.ndarray) -> np.ndarray:
    """For each state, the first that it can be swapped with in the rows and columns at once.

    A random projection proposes the pairs, and the table's entries confirm them.
    """
    d = len(table)
    w, alike = np.random.default_rng(0).random(d), table.diagonal()[:, None] == table.diagonal()
    for x in (table, table.T):
        rest = (x @ w - x.diagonal() * w)[:, None] - x * w[None]
        alike &= np.isclose(rest, rest.T, rtol=0, atol=1e-9 * np.abs(x).max()) & (x == x.T)
    first = alike.argmax(axis=1)
    for members in (np.flatnonzero(first == k) for k in np.unique(first[first != np.arange(d)])):
        for cycle in (members, members[:2]):  # these two generate every order of the members
            order = np.arange(d)
            order[cycle] = np.roll(cycle, 1)
            if not np.array_equal(table[np.ix_(order, order)], table):
                first[members] = members
    return first
