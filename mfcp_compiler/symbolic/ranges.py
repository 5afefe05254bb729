"""The values that a control-free formula can take, from the parameters' own values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from mfcp_compiler.problem.evaluate import evaluate
from mfcp_compiler.problem.form import Form, Members
from mfcp_compiler.problem.inputs import Inputs, keys_read
from mfcp_compiler.problem.nodes import Entry, Mass, Parameter, Series, Total, free_indices, i, j, t
from mfcp_compiler.symbolic.formulas import Multiplier, Over, Paid, is_static, summed
from mfcp_compiler.symbolic.intervals import span
from mfcp_compiler.symbolic.sup import Range


def indices_of(members: Members) -> Over:
    """The whole grid of a family's indices. In an indexed problem, j runs over neighbours."""
    sizes = zip(members.indices, members.shape, strict=True)
    return {k: None if k == j and members.neighbours else range(size) for k, size in sizes}


def needed(formula: sp.Basic, over: Over) -> Over:
    """The indices that a formula varies with. Neighbours count as such only beside `i`."""
    free = free_indices(formula)
    states = over.get(i) if i not in free else None
    return {k: states if extent is None else extent for k, extent in over.items() if k in free}


def tabulate(form: Form, formula: sp.Basic, over: Over) -> np.ndarray:
    """A static formula at every combination of the indices that it holds, (n,)."""
    over = needed(formula, over)
    rows, indices = np.zeros((1, 0), int), []
    if neighbour := next((k for k, extent in over.items() if extent is None), None):
        rows, indices = np.stack([*form.edges[0].members.columns().values()], 1), [i, neighbour]
    for k in [k for k in over if k not in indices]:
        values = np.arange(form.size) if (extent := over[k]) is None else np.array(extent, int)
        rows = np.column_stack([rows.repeat(len(values), axis=0), np.tile(values, len(rows))])
        indices.append(k)
    shape = tuple(map(int, rows.max(axis=0, initial=0) + 1))
    return evaluate(form, formula, Members(tuple(indices), shape, rows) if indices else Members())


def range_of(form: Form, formula: sp.Expr, over: Over) -> Range:
    """An interval that holds the formula at every index, time, law and price."""
    return span(formula, _leaves(form, formula, over))


def over_ranges(form: Form, inputs: Inputs, ranges: Mapping[str, Sequence[float]]) -> Form:
    """The form whose proofs hold wherever these inputs lie in their ranges, or are as they are."""
    wide = replace(form, parameters=inputs.evaluator({}).parameters)
    given = [(inputs.select(label).key, x) for label, x in ranges.items()]
    for key in inputs.downstream({key for key, _ in given}):
        ends = [x for own, x in given if own == key]
        ends += [range_of(wide, x.formula, indices_of(x.members)) for x in inputs[key].pieces]
        span = _hull(np.append(inputs[key].value, ends))
        names = [x for x in (*wide.parameters, *form.series) if inputs.key_of(x) == key]
        wide = replace(wide, ranges={**wide.ranges, **dict.fromkeys(names, span)})
    return replace(form, ranges=wide.ranges)


def is_singular_on_faces(form: Form) -> bool:
    """Whether a formula divides by, or takes the logarithm of, what a zero mass can make 0."""
    formulas = [(edge.rate, edge.members) for edge in form.edges]
    formulas += [(cost.formula, cost.members) for cost in (*form.running, *form.terminal)]
    formulas += [(x.excess, x.members) for x in form.constraints]
    return any(_is_singular(form, formula, indices_of(members)) for formula, members in formulas)


def _is_singular(form: Form, node: sp.Basic, over: Over) -> bool:
    """A Piecewise that tests the masses says by itself what holds on a face."""
    if not node.has(Mass) or (node.is_Piecewise and any(test.has(Mass) for _, test in node.args)):
        return False
    if isinstance(node, Total):
        return _is_singular(form, node.body, {**over, **summed(node)})
    if isinstance(node, sp.log) or (node.is_Pow and range_of(form, node.exp, over).low < 0):
        low, high = range_of(form, node.args[0], over)
        if node.args[0].has(Mass) and low <= 0 <= high:
            return True
    return any(_is_singular(form, arg, over) for arg in node.args)


def _leaves(form: Form, formula: sp.Basic, over: Over) -> dict[sp.Basic, Range]:
    if isinstance(formula, Parameter | Series) and formula.name in form.ranges:
        return {formula: Range(*form.ranges[formula.name])}
    varies = form.ranges and keys_read([formula]) & form.ranges.keys()
    if isinstance(formula, sp.Expr) and is_static(formula) and not varies:
        return {formula: _hull(tabulate(form, formula, over))}
    if isinstance(formula, Paid) or (isinstance(formula, Mass) and not form.is_open):
        return {formula: Range(0.0, 1.0)}
    if type(formula) in (Mass, Multiplier):
        return {formula: Range(0.0, math.inf)}
    if isinstance(formula, Series):
        return {formula: _hull(form.series[formula.name].values)}
    if isinstance(formula, Total):
        return {formula: _range_of_sum(form, formula, over)}
    if isinstance(formula, Entry):
        return {formula: Range()}
    if formula == t:
        return {t: Range(0.0, form.horizon)}
    return {k: v for arg in formula.args for k, v in _leaves(form, arg, over).items()}


def _range_of_sum(form: Form, total: Total, over: Over) -> Range:
    extent = summed(total)[total.index]
    low, high = range_of(form, total.body, {**over, **summed(total)})
    counts = (0, form.size - 1) if extent is None else (len(extent),)
    return _hull(np.array([n * end if n else 0.0 for n in counts for end in (low, high)]))


def _hull(values: np.ndarray) -> Range:
    if not values.size or np.isnan(values).any():
        return Range(-math.inf, math.inf)
    return Range(float(values.min()), float(values.max()))
