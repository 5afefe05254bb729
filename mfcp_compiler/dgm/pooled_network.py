"""The network of runs of formats 1 and 2. Their values rest on every constant here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model import Graph, Model

MOST_JUMPS = 24
CLASS_MOMENTS = 96
"""Shared out among the classes of states."""
TRACES = np.array([1e-3, 1e-6, 1e-12])
ZOOMS = np.geomspace(1, 300, 4)


@dataclass(eq=False)
class PooledNetwork:
    meets_terminal_cost: ClassVar = True

    model: Model
    width: int
    fastest: float
    scale: float
    terminal: bool
    classes: list[int]
    local: bool
    contagious: list[list[int]]
    aggregates: list[list[float]]
    varies: bool
    bumps: int
    smoothing: float
    class_gain: float
    jumps: list[float]

    def __post_init__(self) -> None:
        model = self.model
        self.pool = Pool(np.array(self.classes), self.bumps, self.smoothing)
        self.pool_all = Pool(np.zeros(model.size, int), min(8, self.bumps), self.smoothing)
        jumps = np.array(self.jumps)
        self.ends = np.append(jumps[:: -(-len(jumps) // MOST_JUMPS) or 1], model.end)

    def __call__(self, dense: Callable, t: Array, m: Array, dtype: Any) -> Array:
        model, fastest = self.model, self.fastest
        m, left = jnp.asarray(m), model.end - t
        paid = model.lifted(m) * model.terminal_costs(model.lifted(m))
        paces = np.geomspace(1 / model.end, fastest, 4)
        fading = model.fading(left) / (1 + paces * left)
        inputs, by_mass, by_cost = self._tracking(m) if self.aggregates else self._moments(m, paid)
        terms = [self.scale * by_mass]
        if self.terminal:
            terms += [0.3 * paid.sum() * fading, by_cost / (1 + fastest * left)]
        inputs = jnp.concatenate([self._clocks(t), inputs, *self._traces(m)])
        basis = fastest * left / (1 + fastest * left) * jnp.concatenate(terms)
        h = jnp.tanh(dense("0", inputs, self.width))
        for layer in ("1", "2"):
            h = h + jnp.tanh(dense(layer, h, self.width))
        return paid.sum() * fading[-1] + dense("out", 0.15 * h, len(basis)) @ basis

    def _moments(self, m: Array, paid: Array) -> tuple[Array, Array, Array]:
        """Inputs, terms, and terms that carry g: moments over all states and within each class."""
        by_mass, by_cost = self.pool(m, paid)
        shared = by_mass.sum(axis=0)
        parts = [shared[1:]]
        if self.local:
            parts += [self.pool_all(x, x)[0][0, 1:] for x in diffusions(self.model.graph, m)]
        inputs, terms = jnp.concatenate(parts), jnp.concatenate([shared[:1], *parts])
        if (count := len(by_mass)) > 1:
            kept = max(3 if count <= 256 else 1, CLASS_MOMENTS // count)
            own = min(3, count**0.5) * by_mass.at[:, 0].add(-1 / count)[:, :kept].ravel()
            levels = self.pool.warp(by_mass[:, 0]) - self.pool.warp(jnp.asarray(1 / count))
            apart = jnp.concatenate([0.7 * own, min(2, 4 / count**0.5) * levels])
            inputs = jnp.concatenate([inputs, self.class_gain**0.5 * apart])
            terms = jnp.concatenate([terms, self.class_gain * own])
        return inputs, terms, by_cost[:8]

    def _tracking(self, m: Array) -> tuple[Array, Array, Array]:
        """The same for costs that steer an aggregate of the law.

        V is then near a quadratic form with a narrow valley, where the flows stay and V is smaller
        by decades. So the features are linear in m, and zoom in on the aggregate.
        """
        away = m - self.model.initial
        aggregates = np.array(self.aggregates) @ away
        zoomed = jnp.arcsinh(aggregates[:, None] * ZOOMS[None]) / np.sqrt(np.arcsinh(ZOOMS))[None]
        terms = [0.2 * jnp.append(away, 1.0), 2 * aggregates, 2 * aggregates**2]
        return jnp.concatenate([3 * away, zoomed.ravel()]), jnp.concatenate(terms), jnp.zeros(0)

    def _clocks(self, t: Array) -> Array:
        """The time to T and to each jump of the data, on a plain and on a logarithmic scale."""
        fastest, horizon = self.fastest, self.model.end
        left = jnp.where((t < self.ends) | (self.ends == horizon), self.ends - t, 0)
        logarithms = jnp.log1p(fastest * left) / np.log1p(fastest * self.ends)
        orders = np.arange(2.0, 18 if self.varies else 2)
        waves = jnp.cos(np.pi * orders * t / horizon) / orders
        return jnp.concatenate([2 * left / self.ends - 1, 3 * logarithms - 1.5, waves])

    def _traces(self, m: Array) -> list[Array]:
        """Logarithms of the masses that can grow from a trace."""
        return [
            2 * jnp.log1p(m[np.array(group)].sum() / TRACES) / np.log1p(1 / TRACES) - 1.5
            for group in self.contagious
        ]


class Pool:
    """Each mass is spread over overlapping bumps, and the bumps are summed within each class.

    The sums are then turned into cosine modes, damped as they get rougher. Mode 0 is the plain sum.
    """

    def __init__(self, classes: np.ndarray, bumps: int, smoothing: float) -> None:
        self.classes, self.count = classes, int(classes.max()) + 1
        k = np.arange(bumps)
        self.centres = (k - 1) / (bumps - 3)
        self.modes = np.cos(np.pi * np.outer(k + 0.5, k) / bumps) / (1 + k[None] / 4) ** smoothing

    def __call__(self, m: Array, other: Array) -> tuple[Array, Array]:
        """The moments weighted by mass, (classes, modes), and by `other` over all states."""
        width = self.centres[1] - self.centres[0]
        distances = (self.warp(m)[:, None] - self.centres[None]) / width
        bumps = jax.nn.softmax(-0.5 * distances**2, axis=1)
        by_mass = jax.ops.segment_sum(m[:, None] * bumps, self.classes, self.count)
        return by_mass @ self.modes, other @ bumps @ self.modes

    def warp(self, m: Array) -> Array:
        """[0, 1] onto itself, linear below the mean mass and logarithmic above."""
        return jnp.log1p(len(self.classes) * m) / np.log1p(len(self.classes))


def diffusions(graph: Graph, m: Array) -> Iterator[Array]:
    """The law after 1, 2, 4 and 8 steps of a lazy walk: its moments tell how mass is bunched."""
    degree = np.bincount(graph.source, minlength=len(m)).max()
    rates = graph.unlisted(jnp.full(len(graph.source), 0.5 / degree))
    for steps in (1, 1, 2, 4):
        for _ in range(steps):
            m = m + graph.drift(m, rates)
        yield m
