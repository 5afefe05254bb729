"""Where in the simplex a cost or a rate jumps or bends: on planes, and at the tips of cones."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, product, starmap

import numpy as np
import sympy as sp

from mfcp_compiler.problem.evaluate import Evaluator, Grid
from mfcp_compiler.problem.form import Form
from mfcp_compiler.problem.nodes import Control, Mass, t

MOST = 32
MOST_CONES = 4
_MOST_CONE_STATES = 128


def kink_planes(form: Form) -> np.ndarray:
    """Rows a, (k, d), with the kink at a . m = 0. Curved or moving kinks are left out."""
    evaluator, planes = Evaluator.of(form), np.zeros((0, form.size))
    for part, grid in _parts(evaluator, form):
        for switch in _switches(part):
            found = _planes(evaluator, switch, grid, form.size)
            more = np.unique(np.vstack([planes, found]), axis=0)
            planes = more if len(more) <= MOST else planes
    return planes


def cone_maps(form: Form) -> np.ndarray:
    """Matrices A, (k, d, d), such that a formula holds the norm of A m, as a distance does."""
    evaluator, cones = Evaluator.of(form), list[np.ndarray]()
    for part, grid in _parts(evaluator, form) if form.size <= _MOST_CONE_STATES else ():
        is_root = part.is_Pow and part.exp.is_Number and 0 < part.exp < 1
        if is_root and part.base.has(Mass) and not part.base.has(Control, t):
            cones += _cones(partial(_at, evaluator, part.base, grid), form.size)
    distinct = list({cone.tobytes(): cone for cone in cones}.values())
    return np.reshape(distinct[:MOST_CONES], (-1, form.size, form.size))


def _parts(evaluator: Evaluator, form: Form) -> Iterator[tuple[sp.Basic, Grid]]:
    """None of an open problem, whose masses lie in no simplex."""
    if form.is_open:
        return
    formulas = [(edge.rate, edge.members) for edge in form.edges]
    formulas += [(cost.formula, cost.members) for cost in form.running]
    for formula, members in formulas:
        yield from evaluator.walk(formula, Grid.of(members))


def _at(evaluator: Evaluator, formula: sp.Expr, grid: Grid, m: np.ndarray) -> np.ndarray:
    return replace(evaluator, m=m)(formula, grid).ravel()


def _cones(square: Callable[[np.ndarray], np.ndarray], d: int) -> Iterator[np.ndarray]:
    """For each member on which it is a sum of squares that can all be 0, scaled to at most 1."""
    law, vertices = np.random.default_rng(0).dirichlet(np.ones(d)), np.eye(d)
    if len(inside := square(law)) > MOST_CONES:
        return
    middles = np.array([[square((a + b) / 2) for a in vertices] for b in vertices]).T
    for middle, value in zip(middles, inside, strict=True):
        corners = middle.diagonal()
        form = (2 * middle - (corners[:, None] + corners[None]) / 2) / (corners.max() or 1)
        if np.isfinite(form).all() and abs(law @ form @ law * corners.max() - value) < 1e-9 * value:
            sizes, axes = np.linalg.eigh(form)
            if abs(sizes[0]) < 1e-9:
                yield ((axes * np.sqrt(np.where(sizes > 1e-9, sizes, 0))[None]) @ axes.T).round(12)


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
    at = partial(_at, evaluator, switch, grid)
    law = np.random.default_rng(0).dirichlet(np.ones(d))
    if len(inside := at(law)) > MOST:
        return np.zeros((0, d))
    rows = np.transpose([at(np.eye(1, d, k)[0]) for k in range(d)])
    kept = np.isfinite(rows).all(axis=1) & (rows.min(axis=1) < 0) & (rows.max(axis=1) > 0)
    spans = np.ptp(rows[kept], axis=1, keepdims=True)
    rows, inside = rows[kept] / spans, inside[kept] / spans[:, 0]
    rows = rows[np.abs(rows @ law - inside) < 1e-9]
    return (rows * np.sign(rows @ law - rows.mean(axis=1))[:, None]).round(12)
