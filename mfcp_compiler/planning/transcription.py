"""The cost of a control that is constant on each cell of a mesh, and its exact gradient.

The law is advanced by Runge-Kutta steps, several to a cell where the flow is fast. The compiled
code takes a window of steps of a fixed size, so one compilation serves every mesh and every start.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads each subpackage on first use, so training starts sooner
from jax import Array

from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import obey_interrupt, padded
from mfcp_compiler.planning.runge_kutta import (
    TRACE,
    change,
    error_ratio,
    stages,
    terms_of,
    third_order,
)

_CLOSE_STEPS, _CLOSE_WORK = 10_000, 500_000
"""For a close look at a control: its steps, and those times the size of the model."""
COARSEST, FINEST = 0.5, 0.02
"""The range of `Transcription.step_tolerance`."""


class Sweep(NamedTuple):
    """The outcome of one control."""

    cost: float
    size: float
    """The sum of the sizes of the cost's parts: what its errors are measured against."""
    laws: np.ndarray  # (steps + 1, d)
    error_ratio: np.ndarray  # (cells,)
    """How many times too long each cell's steps are, for stability or for accuracy."""
    terms: np.ndarray
    """In the order of the model's `term_names`."""


class _Window(NamedTuple):
    """Consecutive steps, padded to a fixed number."""

    used: int
    start: float
    blur: float | None
    times: np.ndarray  # (window + 1,)
    cells: np.ndarray  # (window,), counted from the first step's cell


@dataclass(frozen=True, eq=False)
class Transcription:
    """The control problem from one start, on one mesh. Controls have shape (cells, *u.shape)."""

    model: Model
    m: np.ndarray
    nodes: np.ndarray  # (cells + 1,)
    substeps: np.ndarray  # (cells,)
    step_tolerance: float
    """The longest step that is accurate enough, in units of the flow's own time scale."""
    blur: float | None = None
    """The width by which the model is smoothed."""

    @cached_property
    def first_steps(self) -> np.ndarray:
        """The number of steps before each node."""
        return np.concatenate([[0], np.cumsum(self.substeps)])

    def forward(self, controls: np.ndarray) -> Sweep:
        laws, terms, ratios = self._steps(controls)
        terminal = self._terminal(laws[-1])[0]
        with np.errstate(invalid="ignore", over="ignore"):
            paid, worst = terms.sum(axis=1), np.maximum.reduceat(ratios, self.first_steps[:-1])
            cost, size = paid.sum() + terminal, cost_size(paid, self._spans, terminal)
            return Sweep(cost, size, laws, worst, np.append(terms.sum(axis=0), terminal))

    def closely_paid(self, controls: np.ndarray) -> float:
        """The cost on far shorter steps, which see what is narrow in m and close in on a jump."""
        steps = min(_CLOSE_STEPS, _CLOSE_WORK // self.model.entries)
        if steps < self.first_steps[-1] and self.model.entries > _CLOSE_WORK // _CLOSE_STEPS:
            return self.forward(controls).cost
        substeps = (steps * np.diff(self.nodes) / np.ptp(self.nodes)).astype(int)
        fine = replace(self, substeps=np.maximum(substeps, self.substeps))
        rates = np.pad(fine._steps(controls)[1].sum(axis=1) / fine._spans, 1, "edge")
        bends = np.nan_to_num(np.abs(np.diff(rates, 2)) * fine._spans) + 1e-300
        finer = replace(
            self, nodes=fine.times, substeps=1 + (steps * bends / bends.sum()).astype(int)
        )
        return finer.forward(controls.repeat(fine.substeps, axis=0)).cost

    def _steps(self, controls: np.ndarray) -> tuple[np.ndarray, ...]:
        """The laws, and what each step pays by term and its error ratio."""
        laws = np.empty((self.first_steps[-1] + 1, self.model.size))
        laws[0] = np.maximum(self.m, TRACE)
        ratios = np.empty(len(laws) - 1)
        paid = np.empty((len(ratios), len(self.model.term_names) - 1))
        for first, _, window, held in self._sweep(controls, 1):
            steps = slice(first, first + window.used)
            results = _forward(self.model, window, held, laws[first], self.step_tolerance)
            laws[1:][steps], paid[steps], ratios[steps] = (
                np.asarray(result)[: window.used] for result in results
            )
        return laws, paid, ratios

    def backward(self, controls: np.ndarray, sweep: Sweep) -> tuple[np.ndarray, ...]:
        """The gradient, the Hessian's diagonal roughly, and the costate in each cell and node."""
        gradient, metric = np.zeros_like(controls), np.zeros_like(controls)
        costates = np.zeros((len(controls), self.model.size))
        p = self._terminal(sweep.laws[-1])[1]
        at_nodes = np.tile(p, (len(self.nodes), 1))
        for first, cell, window, held in self._sweep(controls, -1):
            laws = padded(sweep.laws[first:], len(window.times))
            p, *parts, starts = _backward(self.model, window, held, laws, p, self._box)
            used = window.cells[window.used - 1] + 1
            for total, part in zip((gradient, metric, costates), parts, strict=True):
                total[cell : cell + used] += np.asarray(part)[:used]
            at_nodes[cell : cell + used] = np.asarray(starts)[:used]
        return gradient, metric, costates / self.substeps[:, None], at_nodes

    def cell_means(self, sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean law and mean discount factor."""
        sums = np.add.reduceat(sweep.laws[:-1] + sweep.laws[1:], self.first_steps[:-1])
        return sums / (2 * self.substeps[:, None]), mean_fading(self.model, self.nodes)

    @cached_property
    def times(self) -> np.ndarray:
        """The ends of the steps."""
        return np.interp(np.arange(self.first_steps[-1] + 1), self.first_steps, self.nodes)

    @cached_property
    def _spans(self) -> np.ndarray:
        """The steps' lengths, discounted."""
        return discounted_spans(self.model, self.times)

    def _terminal(self, m: np.ndarray) -> tuple[float, np.ndarray]:
        decay = self.model.fading(self.nodes[-1] - self.nodes[0])
        cost, p = _terminal(self.model, self.blur, m, decay)
        return np.asarray(cost).item(), np.asarray(p)

    @cached_property
    def _box(self) -> tuple[Array, Array, Array]:
        return jax.device_put((self.model.lower, self.model.upper, self.model.control_set.width))

    @cached_property
    def _windows(self) -> list[tuple[int, int, _Window]]:
        """Each window, after the indices of its first step and its first cell."""
        size = int(np.clip(2**17 // self.model.entries, 1, 512))
        cells = np.repeat(np.arange(len(self.substeps)), self.substeps)
        times = self.times
        return [
            (
                k,
                cells[k],
                _Window(
                    min(size, len(cells) - k),
                    times[0],
                    self.blur,
                    padded(times[k:], size + 1),
                    padded(cells[k : k + size] - cells[k], size),
                ),
            )
            for k in range(0, len(cells), size)
        ]

    def _sweep(self, controls: np.ndarray, direction: int) -> Iterator[tuple]:
        for first, cell, window in self._windows[::direction]:
            obey_interrupt()
            yield first, cell, window, padded(controls[cell:], len(window.cells))


def cost_size(paid: np.ndarray, spans: np.ndarray, terminal: float) -> float:
    """A steady part of the running cost counts only so far, since no control changes it."""
    whole, steady = np.abs(paid).sum() + abs(terminal), np.median(paid / spans)
    varying = np.abs(paid - steady * spans).sum() + abs(terminal)
    return np.fmin(whole, 100 * varying + 1e-5 * whole)


def discounted_spans(model: Model, times: np.ndarray) -> np.ndarray:
    return np.diff(times) * mean_fading(model, times) + 1e-300


def mean_fading(model: Model, times: np.ndarray) -> np.ndarray:
    exponent = -model.discount * (times - times[0])
    return np.exp(exponent[:-1]) * scipy.special.exprel(np.diff(exponent))


def _finite(x: Array) -> Array:
    """At the tip of a cone, such as a distance of zero, 0 is a slope as good as any."""
    return jnp.where(jnp.isfinite(x), x, 0)


@jax.jit
def _terminal(model: Model, blur: Array | None, m: Array, decay: Array) -> tuple[Array, Array]:
    cost, p = jax.value_and_grad(model.smoothed(blur).terminal_cost)(jnp.maximum(m, TRACE))
    return decay * cost, decay * _finite(p)


def _field(model: Model, window: _Window, t: Array, m: Array, u: Array) -> tuple[Array, Array]:
    m = jnp.where(m > 0, m, jnp.where(m < 0, 0, m) + TRACE)  # a stage may overshoot 0
    field = model.smoothed(window.blur).field(t, m, u)
    return field.drift, model.fading(t - window.start) * terms_of(model, field, window.blur)


def _step(model: Model, window: _Window, k: Array, m: Array, u: Array) -> tuple[tuple, Array]:
    """The law after step k and the terms paid, and then the size of the third-order term."""
    t, end = window.times[k], window.times[k + 1]
    found = stages(model, partial(_field, model, window, u=u), t, end, m)
    moved, paid = change(found, end - t)
    return (m + moved, paid), third_order(found, end - t, model.size)


@jax.jit
def _forward(model: Model, window: _Window, controls: Array, m: Array, limit: Array) -> tuple:
    """The law, the terms paid and the step-error ratio of each step."""

    def step(k: Array, carry: tuple) -> tuple:
        m, results = carry
        t, h, u = window.times[k], window.times[k + 1] - window.times[k], controls[window.cells[k]]
        (new, paid), third = _step(model, window, k, m, u)
        ratio = error_ratio(model, t, h, (m, new), u, third, window.start, limit)
        parts = zip(results, (new, paid, ratio), strict=True)
        return new, tuple(rows.at[k].set(row) for rows, row in parts)

    n = len(window.cells)
    empty = jnp.zeros((n, model.size)), jnp.zeros((n, len(model.term_names) - 1)), jnp.zeros(n)
    return jax.lax.fori_loop(0, window.used, step, (m, empty))[1]


@jax.jit
def _backward(
    model: Model, window: _Window, controls: Array, laws: Array, p: Array, box: tuple
) -> tuple[Array, ...]:
    """The costate before the window, and each cell's gradient, metric, costates and first one."""

    def step(i: Array, carry: tuple) -> tuple:
        after, *totals, starts = carry
        k = window.used - 1 - i
        cell, h = window.cells[k], window.times[k + 1] - window.times[k]
        u = controls[cell]
        (_, paid), pull, _ = jax.vjp(partial(_step, model, window, k), laws[k], u, has_aux=True)
        before, slope = map(_finite, pull((after, jnp.ones_like(paid))))
        middle = window.times[k] + h / 2, (laws[k] + laws[k + 1]) / 2
        p = (before + after) / 2
        parts = slope, h * _metric(model, window, *middle, u, p, box), p
        sums = (total.at[cell].add(x) for total, x in zip(totals, parts, strict=True))
        return before, *sums, starts.at[cell].set(before)

    empty, blank = jnp.zeros_like(controls), jnp.zeros_like(laws[1:])
    return jax.lax.fori_loop(0, window.used, step, (p, empty, empty, blank, blank))


def _metric(
    model: Model, window: _Window, t: Array, m: Array, u: Array, p: Array, box: tuple
) -> Array:
    """The curvature in u of F + p . drift: mass times discount times the cost's own curvature.

    A linear cost has none, so each control also counts the cost and the priced mass that it moves.
    """
    lower, upper, width = box
    u = jnp.where(u == lower, u + 1e-4 * width, jnp.where(u == upper, u - 1e-4 * width, u))
    m = jnp.maximum(m, TRACE)

    def hamiltonian(u: Array) -> Array:
        drift, paid = _field(model, window, t, m, u)
        return paid.sum() + p @ drift

    def moved(u: Array) -> Array:
        spread = jnp.ptp(jnp.append(p, 0) if model.is_open else p)
        return spread * (m @ model.graph.per_head(m, model.rates(t, m, u)))

    slope, curvature = jax.jvp(jax.grad(hamiltonian), (u,), ((lower < upper).astype(float),))
    linear = (jnp.abs(slope) + jnp.abs(jax.grad(moved)(u))) / (20 * width)
    return jnp.abs(_finite(curvature)) + _finite(linear)
