"""The planes in the simplex on which a cost or a rate jumps or bends."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, product, starmap

import numpy as np
import sympy as sp

from mfcp_compiler.problem.evaluate import Evaluator, Grid
from mfcp_compiler.problem.form import Form
from mfcp_compiler.problem.nodes import Control, Mass, t

MOST = 32


def kink_planes(form: Form) -> np.ndarray:
    """Rows a, (k, d), with the kink at a . m = 0. Curved or moving kinks are left out."""
    evaluator, planes = Evaluator.of(form), np.zeros((0, form.size))
    formulas = [(edge.rate, edge.members) for edge in form.edges]
    formulas += [(cost.formula, cost.members) for cost in form.running]
    for formula, members in formulas:
        for part, grid in evaluator.walk(formula, Grid.of(members)):
            for switch in _switches(part):
                found = _planes(evaluator, switch, grid, form.size)
                more = np.unique(np.vstack([planes, found]), axis=0)
                planes = more if len(more) <= MOST else planes
    return planes


def _switches(part: sp.Basic) -> list[sp.Expr]:
    if isinstance(part, sp.Max | sp.Min):
        sides = [a - b for a, b in combinations(part.args, 2)]
    elif part.is_Relational:
        sides = [part.lhs - part.rhs]
    else:
        sides = list(part.args) if isinstance(part, sp.Abs) else []
    pieces = (piece for side in sides for piece in islice(_pieces(side), MOST))
    return [x for x in pieces if x.has(Mass) and not x.has(Control, t)]


def _pieces(formula: sp.Expr) -> Iterator[sp.Expr]:
    """What it may equal, as each `Abs`, `Max` and `Min` outside a sum takes one of its branches."""
    if isinstance(formula, sp.Add | sp.Mul):
        yield from starmap(formula.func, product(*map(_pieces, formula.args)))
    elif isinstance(formula, sp.Abs | sp.Max | sp.Min) and formula.has(Mass):
        for branch in [*formula.args, *[-formula.args[0]] * isinstance(formula, sp.Abs)]:
            yield from _pieces(branch)
    else:
        yield formula


def _planes(evaluator: Evaluator, switch: sp.Expr, grid: Grid, d: int) -> np.ndarray:
    """For each member on which the switch is linear and changes sign, scaled to a range of 1."""

    def at(m: np.ndarray) -> np.ndarray:
        return replace(evaluator, m=m)(switch, grid).ravel()

    law = np.random.default_rng(0).dirichlet(np.ones(d))
    if len(inside := at(law)) > MOST:
        return np.zeros((0, d))
    rows = np.transpose([at(np.eye(1, d, k)[0]) for k in range(d)])
    kept = np.isfinite(rows).all(axis=1) & (rows.min(axis=1) < 0) & (rows.max(axis=1) > 0)
    spans = np.ptp(rows[kept], axis=1, keepdims=True)
    rows, inside = rows[kept] / spans, inside[kept] / spans[:, 0]
    rows = rows[np.abs(rows @ law - inside) < 1e-9]
    return (rows * np.sign(rows @ law - rows.mean(axis=1))[:, None]).round(12)
