"""Steps that no gradient suggests, for costs with kinks, set-up charges or several wells.

By Pontryagin's principle an optimal control minimises F + p . drift at each time. Each control in
turn is searched over its whole range, and the change is kept where the true cost confirms it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model import DenseGraph, Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.descent import Bounds, Descent, Iterate, Until, descend, fitted
from mfcp_compiler.planning.runge_kutta import TRACE

_GRID, _HALVINGS = 48, 36
_ROUNDS = 12
_SAMPLE, _AFFORDABLE = 10_000, 300_000
"""Groups times the size of the model: for a look at what needles would save, and for their use."""


def affordable(model: Model) -> bool:
    return _Groups.of(model).count * model.entries <= _AFFORDABLE


def needle_gain(point: Iterate) -> tuple[float, float]:
    """What one step of needles would save, and what Pontryagin's principle says is left to save.

    In a large model both are estimated from a few groups.
    """
    model = point.problem.model
    count = _Groups.of(model).count
    taken = min(count, max(_SAMPLE // model.entries, 1))
    if not taken:
        return 0.0, 0.0
    target, promise = _search(point, ((np.arange(taken) + 0.5) * count / taken).astype(int))
    saved = point.sweep.cost - _confirmed(point, target, promise, 1e-9).sweep.cost
    return saved * count / taken, float(promise.sum()) * count / taken


def descend_globally(
    point: Iterate, tolerance: float, iterations: int, *, until: Until = lambda point: False
) -> Descent:
    """Steps of needles and descents in turn, until neither saves `tolerance` of the cost."""
    groups = np.arange(_Groups.of(point.problem.model).count)
    gain, used = 0.0, 0
    for turn in range(_ROUNDS):
        target, promise = _search(point, groups)
        moved = _confirmed(point, target, promise, tolerance)
        box, saved = _short_of_kinks(moved, target), point.sweep.cost - moved.sweep.cost
        if turn and not saved and box is None:
            break
        descent = descend(moved, tolerance, iterations if box is None else 30, box=box, until=until)
        point, gain, used = descent.best, gain + saved + descent.gain, used + descent.iterations
        slack = descent.slack + (saved + descent.gain) * (turn == _ROUNDS - 1)
        if until(point) or (turn and saved + descent.gain <= tolerance * point.sweep.size):
            break
    return Descent(point, gain, slack, used)


@dataclass(frozen=True)
class _Groups:
    """Controls that can be searched at once, because each acts on the cost of its own state."""

    group: np.ndarray  # like u; -1 for a control that is fixed
    owner: np.ndarray  # like u

    @property
    def count(self) -> int:
        return int(self.group.max(initial=-1)) + 1

    @classmethod
    def of(cls, model: Model) -> _Groups:
        shape, graph = model.lower.shape, model.graph
        if not model.is_on_edges(model.lower):
            group, owner = np.arange(model.lower.size).reshape(shape), np.zeros(shape, int)
        elif isinstance(graph, DenseGraph):
            owner, group = np.divmod(np.arange(model.lower.size).reshape(shape), model.size)
        else:
            owner, order = graph.source, np.argsort(graph.source, kind="stable")
            group = np.argsort(order) - np.searchsorted(owner[order], owner)
        return cls(np.where(model.lower < model.upper, group, -1), owner)


def _search(point: Iterate, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best controls of these groups in each cell, and what each change promises to save."""
    problem, model = point.problem, point.problem.model
    groups, lengths = _Groups.of(model), np.diff(problem.nodes)
    laws, fading = problem.cell_means(point.sweep)
    prices = point.costates / np.maximum(fading, 1e-300)[:, None]
    columns = mesh.middles(problem.nodes), laws, prices, point.controls
    layout = groups.group, groups.owner, model.lower, model.upper, model.control_set.width
    size = int(np.clip(1024 // model.entries, 1, 32))
    target, promise = in_batches(partial(_search_cells, model, layout, chosen), size, *columns)
    return target, promise * (lengths * fading).reshape(-1, *[1] * model.lower.ndim)


def _confirmed(point: Iterate, target: np.ndarray, promise: np.ndarray, floor: float) -> Iterate:
    """The point with the most promising changes that do lower the cost, or else as it was."""
    ranked, least = np.sort(promise[promise > 0]), floor * point.sweep.size
    count = len(ranked)
    while count and ranked[-count:].sum() > least:
        controls = np.where(promise >= ranked[-count], target, point.controls)
        trial = fitted(point.problem, controls)
        if trial and _same_steps(trial, point).sweep.cost - trial.sweep.cost > least:
            return trial if trial.sweep.cost < point.sweep.cost else point
        count //= 4
    return point


def _same_steps(trial: Iterate, point: Iterate) -> Iterate:
    """`point` with the steps of `trial`, lest a change of steps pass for a saving."""
    if trial.problem is point.problem:
        return point
    return replace(point, sweep=trial.problem.forward(point.controls))


def _short_of_kinks(point: Iterate, target: np.ndarray) -> Bounds | None:
    """Bounds that hold back each control whose gradient would carry it far past its best."""
    model, u = point.problem.model, point.controls
    step = np.divide(point.gradient, point.metric, out=np.zeros_like(u), where=point.metric > 0)
    urge = np.abs(np.clip(u - step, model.lower, model.upper) - u)
    held = (np.abs(target - u) < urge / 20) & (urge > 1e-6 * model.control_set.width[None])
    if not held.any():
        return None
    return (
        np.where(held, np.minimum(u, target), model.lower[None]),
        np.where(held, np.maximum(u, target), model.upper[None]),
    )


@jax.jit
def _search_cells(model: Model, layout: tuple, groups: Array, *columns: Array) -> tuple:
    return jax.vmap(partial(_search_cell, model, layout, groups))(*columns)


def _search_cell(
    model: Model, layout: tuple, groups: Array, t: Array, m: Array, p: Array, u: Array
) -> tuple[Array, Array]:
    group, owner, lower, upper, width = layout
    m, z = jnp.maximum(m, TRACE), model.graph.prices(p)
    low, high = jnp.maximum(lower, u - width), jnp.minimum(upper, u + width)

    def search(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        u, promise = carry
        varied = group == index

        def score(v: Array) -> Array:
            v = jnp.where(varied, v, u)
            priced, terms = model.terms_per_head(t, m, v, z)
            costs = model.lifted(m) * sum(terms, model.graph.per_head(model.lifted(m), priced))
            costs = costs if model.is_on_edges(u) else costs.sum()[None]
            return jax.lax.optimization_barrier(costs)[owner]  # else each entry sums them anew

        best, saving = _minimise(score, low, high, u)
        return (jnp.where(varied, best, u), jnp.where(varied, saving, promise)), None

    return jax.lax.scan(search, (u, jnp.zeros_like(u)), groups)[0]


def _minimise(score: Callable, low: Array, high: Array, u: Array) -> tuple[Array, Array]:
    """Entry by entry: an inner grid, a halving search around its best, the ends, and u itself."""
    spacing, last = (high - low) / _GRID, _GRID + 2 * _HALVINGS

    def trial(k: Array, carry: tuple) -> tuple:
        best, lowest, _ = carry
        near = best + spacing * (1 - 2 * (k % 2)) * 0.5 ** ((k - _GRID) // 2 + 1)
        near = jnp.where((low < near) & (near < high), near, best)
        stages = [k < _GRID, k < last, k == last, k == last + 1]
        v = jnp.select(stages, [low + (k + 0.5) * spacing, near, low, high], u)
        value = score(v)
        better = value <= lowest
        return jnp.where(better, v, best), jnp.where(better, value, lowest), value

    endless = jnp.full_like(u, jnp.inf)
    best, lowest, present = jax.lax.fori_loop(0, last + 3, trial, (u, endless, endless))
    return best, jnp.nan_to_num(present - lowest, posinf=0, neginf=0)
