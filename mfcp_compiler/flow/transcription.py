"""The cost of a control that is constant on each cell of a mesh, and its exact gradient.

The law is advanced by Runge-Kutta steps, several to a cell where the flow is fast. The compiled
code takes a block of steps of a fixed size, so one compilation serves every mesh and every start.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads each subpackage on first use, so training starts sooner
from jax import Array

from mfcp_compiler.model import Model

MOST_STEPS = 200_000
COARSEST, FINEST = 0.5, 0.02
"""The range of `Transcription.fineness`."""
TRACE = 1e-100
"""A mass put in each empty state, so that its controls are still improved before mass arrives."""


class Sweep(NamedTuple):
    """The outcome of one control."""

    cost: float
    size: float
    """The sum of the sizes of the cost's parts: what its errors are measured against."""
    laws: np.ndarray  # (steps + 1, d)
    strain: np.ndarray  # (cells,)
    """How many times too long each cell's steps are, for stability or for accuracy."""


class _Block(NamedTuple):
    """Consecutive steps, padded to a fixed number."""

    used: int
    start: float
    blur: float
    times: np.ndarray  # (block + 1,)
    cells: np.ndarray  # (block,), counted from the first step's cell


@dataclass(frozen=True, eq=False)
class Transcription:
    """The control problem from one start, on one mesh. Controls have shape (cells, *u.shape)."""

    model: Model
    m: np.ndarray
    nodes: np.ndarray  # (cells + 1,)
    substeps: np.ndarray  # (cells,)
    fineness: float
    """The longest step that is accurate enough, in units of the flow's own time scale."""
    blur: float = 0.0
    """The share by which each mass wobbles where costs are taken. It rounds off kinks in m."""

    @cached_property
    def first_steps(self) -> np.ndarray:
        """The number of steps before each node."""
        return np.concatenate([[0], np.cumsum(self.substeps)])

    def forward(self, controls: np.ndarray) -> Sweep:
        laws = np.empty((self.first_steps[-1] + 1, self.model.size))
        laws[0] = np.maximum(self.m, TRACE)
        paid, strain = np.empty((2, len(laws) - 1))
        for first, _, block, window in self._windows(controls, 1):
            steps = slice(first, first + block.used)
            results = _forward(self.model, block, window, laws[first], self.fineness)
            laws[1:][steps], paid[steps], strain[steps] = (
                np.asarray(result)[: block.used] for result in results
            )
        terminal = self._terminal(laws[-1])[0]
        with np.errstate(invalid="ignore", over="ignore"):
            cost, size = paid.sum() + terminal, np.abs(paid).sum() + abs(terminal)
            return Sweep(cost, size, laws, np.maximum.reduceat(strain, self.first_steps[:-1]))

    def backward(self, controls: np.ndarray, sweep: Sweep) -> tuple[np.ndarray, ...]:
        """The gradient, an estimate of the Hessian's diagonal, and each cell's mean costate."""
        gradient, metric = np.zeros_like(controls), np.zeros_like(controls)
        costates = np.zeros((len(controls), self.model.size))
        p = self._terminal(sweep.laws[-1])[1]
        for first, cell, block, window in self._windows(controls, -1):
            laws = padded(sweep.laws[first:], len(block.times))
            p, *parts = _backward(self.model, block, window, laws, p, self._box)
            used = block.cells[block.used - 1] + 1
            for total, part in zip((gradient, metric, costates), parts, strict=True):
                total[cell : cell + used] += np.asarray(part)[:used]
        return gradient, metric, costates / self.substeps[:, None]

    def cell_means(self, sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean law and mean discount factor."""
        sums = np.add.reduceat(sweep.laws[:-1] + sweep.laws[1:], self.first_steps[:-1])
        exponent = -self.model.discount * (self.nodes - self.nodes[0])
        fading = np.exp(exponent[:-1]) * scipy.special.exprel(np.diff(exponent))
        return sums / (2 * self.substeps[:, None]), fading

    def _terminal(self, m: np.ndarray) -> tuple[float, np.ndarray]:
        decay = np.exp(-self.model.discount * (self.nodes[-1] - self.nodes[0]))
        cost, p = _terminal(self.model, m, decay)
        return float(cost), np.asarray(p)

    @cached_property
    def _box(self) -> tuple[Array, Array, Array]:
        return jax.device_put((self.model.lower, self.model.upper, reach(self.model)))

    @cached_property
    def _blocks(self) -> list[tuple[int, int, _Block]]:
        """Each block, after the indices of its first step and its first cell."""
        size = int(np.clip(2**17 // (self.model.lower.size + self.model.size), 1, 512))
        cells = np.repeat(np.arange(len(self.substeps)), self.substeps)
        times = np.interp(np.arange(len(cells) + 1), self.first_steps, self.nodes)
        return [
            (
                k,
                cells[k],
                _Block(
                    min(size, len(cells) - k),
                    times[0],
                    self.blur,
                    padded(times[k:], size + 1),
                    padded(cells[k : k + size] - cells[k], size),
                ),
            )
            for k in range(0, len(cells), size)
        ]

    def _windows(self, controls: np.ndarray, direction: int) -> Iterator[tuple]:
        for first, cell, block in self._blocks[::direction]:
            yield first, cell, block, padded(controls[cell:], len(block.cells))


def reach(model: Model) -> np.ndarray:
    """The width of each control's range; for an endless one, a width that is plausibly ample."""
    width = model.upper - model.lower
    return np.where(np.isfinite(width), width, 10 * max(1, 1 / model.horizon))


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    if len(rows) >= count:
        return rows[:count]
    padded = np.zeros((count, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded


def _finite(x: Array) -> Array:
    """At the tip of a cone, such as a distance of zero, 0 is a slope as good as any."""
    return jnp.where(jnp.isfinite(x), x, 0)


@partial(jax.jit, static_argnums=0)
def _terminal(model: Model, m: Array, decay: Array) -> tuple[Array, Array]:
    cost, p = jax.value_and_grad(model.terminal_cost)(jnp.maximum(m, TRACE))
    return decay * cost, decay * _finite(p)


def _field(model: Model, block: _Block, t: Array, m: Array, u: Array) -> tuple[Array, Array]:
    m = jnp.where(m > 0, m, m - jax.lax.stop_gradient(m) + TRACE)  # a stage may overshoot 0
    decay = jnp.exp(-model.discount * (t - block.start))
    turns = t / model.horizon * 1e6 * np.sqrt(np.arange(model.size) + 1.5)
    wobble = block.blur * (2 * (turns - jnp.floor(turns)) - 1)
    return model.drift(t, m, u), decay * model.running_cost(t, m * (1 + wobble), u)


def _step(model: Model, block: _Block, k: Array, m: Array, u: Array) -> tuple[tuple, Array]:
    """The law after step k and the cost paid, and then the size of the third-order term."""
    t, end = block.times[k], block.times[k + 1]
    h, field = end - t, partial(_field, model, block)
    k1, f1 = field(t, m, u)
    k2, f2 = field(t + h / 2, m + h / 2 * k1, u)
    k3, f3 = field(t + h / 2, m + h / 2 * k2, u)
    k4, f4 = field(end - 1e-14 * model.horizon, m + h * k3, u)  # data may jump at the end
    after = m + h / 6 * (k1 + 2 * (k2 + k3) + k4), h / 6 * (f1 + 2 * (f2 + f3) + f4)
    return after, h * jnp.abs(k3 - k2).sum()


@partial(jax.jit, static_argnums=0)
def _forward(model: Model, block: _Block, controls: Array, m: Array, fineness: Array) -> tuple:
    """The law, the cost paid and the strain of each step."""

    def step(k: Array, carry: tuple) -> tuple:
        m, results = carry
        t, h, u = block.times[k], block.times[k + 1] - block.times[k], controls[block.cells[k]]
        (new, paid), third = _step(model, block, k, m, u)
        leaving = model.graph.outgoing(jnp.abs(model.rates(t, jnp.maximum(m, TRACE), u))).max()
        fading = h * model.discount * jnp.exp(-model.discount * (t - block.start) / 4)
        strain = jnp.maximum(h * leaving, jnp.maximum(jnp.cbrt(4 * third), fading) / fineness)
        parts = zip(results, (new, paid, strain), strict=True)
        return new, tuple(rows.at[k].set(row) for rows, row in parts)

    n = len(block.cells)
    empty = jnp.zeros((n, model.size)), jnp.zeros(n), jnp.zeros(n)
    return jax.lax.fori_loop(0, block.used, step, (m, empty))[1]


@partial(jax.jit, static_argnums=0)
def _backward(
    model: Model, block: _Block, controls: Array, laws: Array, p: Array, box: tuple
) -> tuple[Array, ...]:
    """The costate before the block, and each cell's gradient, metric and sum of costates."""

    def step(i: Array, carry: tuple) -> tuple:
        after, *totals = carry
        k = block.used - 1 - i
        cell, h = block.cells[k], block.times[k + 1] - block.times[k]
        u = controls[cell]
        _, pull, _ = jax.vjp(partial(_step, model, block, k), laws[k], u, has_aux=True)
        before, slope = map(_finite, pull((after, jnp.ones(()))))
        middle = block.times[k] + h / 2, (laws[k] + laws[k + 1]) / 2
        p = (before + after) / 2
        parts = slope, h * _metric(model, block, *middle, u, p, box), p
        return before, *(sums.at[cell].add(x) for sums, x in zip(totals, parts, strict=True))

    empty = jnp.zeros_like(controls)
    return jax.lax.fori_loop(0, block.used, step, (p, empty, empty, jnp.zeros_like(laws[1:])))


def _metric(
    model: Model, block: _Block, t: Array, m: Array, u: Array, p: Array, box: tuple
) -> Array:
    """The curvature in u of F + p . drift: mass times discount times the cost's own curvature.

    A linear cost has none, so each control also counts the cost and the priced mass that it moves.
    """
    lower, upper, width = box
    u = jnp.where(u == lower, u + 1e-4 * width, jnp.where(u == upper, u - 1e-4 * width, u))
    m = jnp.maximum(m, TRACE)

    def hamiltonian(u: Array) -> Array:
        drift, paid = _field(model, block, t, m, u)
        return paid + p @ drift

    def moved(u: Array) -> Array:
        return (p.max() - p.min()) * (m @ model.graph.outgoing(model.rates(t, m, u)))

    slope, curvature = jax.jvp(jax.grad(hamiltonian), (u,), ((lower < upper).astype(float),))
    linear = (jnp.abs(slope) + jnp.abs(jax.grad(moved)(u))) / (20 * width)
    return jnp.abs(_finite(curvature)) + _finite(linear)
