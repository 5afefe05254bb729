"""What the shared network sees of a point: clocks, and fixed functions of the law."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.pooling import Pool, diffusions
from mfcp_compiler.dgm.recipe import Recipe
from mfcp_compiler.dgm.survey import Survey
from mfcp_compiler.model import Model

MOST_JUMPS = 24
CLASS_MOMENTS = 96
"""Shared out among the classes of states."""
TRACES = np.array([1e-3, 1e-6, 1e-12])
ZOOMS = np.geomspace(1, 300, 4)


class Features(NamedTuple):
    """phi = known + terms . network(inputs). At T the terms vanish and `known` is G."""

    inputs: Array
    terms: Array
    known: Array


class Encoder:
    """Nothing here is learned, so the number of states does not enter the weights' Jacobian."""

    def __init__(self, model: Model, survey: Survey, recipe: Recipe) -> None:
        self.model, self.survey, self.class_gain = model, survey, recipe.class_gain
        self.pool = Pool(np.array(survey.classes), recipe.bumps, recipe.smoothing)
        self.pool_all = Pool(np.zeros(model.size, int), min(8, recipe.bumps), recipe.smoothing)
        jumps = np.array(model.jumps)
        self.ends = np.append(jumps[:: -(-len(jumps) // MOST_JUMPS) or 1], model.horizon)

    def __call__(self, scale: Array, t: Array, m: Array) -> Features:
        model, fastest = self.model, self.survey.fastest
        m, left = jnp.asarray(m), model.horizon - t
        paid = model.lifted(m) * model.terminal_costs(model.lifted(m))
        paces = np.geomspace(1 / model.horizon, fastest, 4)
        fading = model.fading(left) / (1 + paces * left)
        inputs, by_mass, by_cost = (
            self._tracking(m) if self.survey.aggregates else self._moments(m, paid)
        )
        terms = [scale * by_mass]
        if self.survey.terminal:
            terms += [0.3 * paid.sum() * fading, by_cost / (1 + fastest * left)]
        return Features(
            inputs=jnp.concatenate([self._clocks(t), inputs, *self._traces(m)]),
            terms=fastest * left / (1 + fastest * left) * jnp.concatenate(terms),
            known=paid.sum() * fading[-1],
        )

    def _moments(self, m: Array, paid: Array) -> tuple[Array, Array, Array]:
        """Inputs, terms, and terms that carry g: moments over all states and within each class."""
        by_mass, by_cost = self.pool(m, paid)
        shared = by_mass.sum(axis=0)
        parts = [shared[1:]]
        if self.survey.local:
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
        aggregates = np.array(self.survey.aggregates) @ away
        zoomed = jnp.arcsinh(aggregates[:, None] * ZOOMS[None]) / np.sqrt(np.arcsinh(ZOOMS))[None]
        terms = [0.2 * jnp.append(away, 1.0), 2 * aggregates, 2 * aggregates**2]
        return jnp.concatenate([3 * away, zoomed.ravel()]), jnp.concatenate(terms), jnp.zeros(0)

    def _clocks(self, t: Array) -> Array:
        """The time to T and to each jump of the data, on a plain and on a logarithmic scale."""
        fastest, horizon = self.survey.fastest, self.model.horizon
        left = jnp.where((t < self.ends) | (self.ends == horizon), self.ends - t, 0)
        logarithms = jnp.log1p(fastest * left) / np.log1p(fastest * self.ends)
        orders = np.arange(2.0, 18 if self.survey.varies else 2)
        waves = jnp.cos(np.pi * orders * t / horizon) / orders
        return jnp.concatenate([2 * left / self.ends - 1, 3 * logarithms - 1.5, waves])

    def _traces(self, m: Array) -> list[Array]:
        """Logarithms of the masses that can grow from a trace."""
        return [
            2 * jnp.log1p(m[np.array(group)].sum() / TRACES) / np.log1p(1 / TRACES) - 1.5
            for group in self.survey.contagious
        ]
