"""Random starting laws: inside the model's domain, with the masses that its edges conserve."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.graph import Graph

KINDS = ("uniform", "face", "vertex", "blend", "trace")
"""A blend lies anywhere from the centre of the simplex out to its faces and vertices. A trace lies
just off a face."""
LEAST_TRACE = 1e-12


class StateSpace:
    """The laws that flows may start from."""

    redraws = 8
    """Of a law outside the domain, before it is moved inside."""

    def __init__(self, graph: Graph, initial: np.ndarray, domain: Callable | None) -> None:
        self.initial, d = np.asarray(initial, float), len(initial)
        ends = np.array([graph.source, graph.target])
        inner = ends.max(axis=0, initial=0) < d
        links = coo_array((np.ones(inner.sum()), tuple(ends[:, inner])), (d, d))
        self.component: np.ndarray = connected_components(links, directed=False)[1]
        """For each state, the set of states that it can trade mass with, (d,)."""
        masses = self.component_masses(self.initial[None])[0]
        self.is_open = np.isin(range(len(masses)), self.component[ends.min(axis=0)[~inner]])
        """For each component, whether it has an inflow or an outflow."""
        self.masses = np.where(self.is_open & (masses == 0), masses.sum() or 1, masses)
        self.even: np.ndarray = (self.masses / np.bincount(self.component))[self.component]
        """The law that spreads each component's mass evenly."""
        self.resolution = np.ones(d)
        """How many times more finely than the whole law each mass must be followed."""
        self._domain = jax.jit(jax.vmap(domain)) if domain else None

    def component_masses(self, m: np.ndarray) -> np.ndarray:
        """(n, d) -> (n, components)."""
        return self._by_component(np.add, m)

    def totals(self, x: Array) -> Array:
        """In JAX: for each state, the sum of x (d,) over its component."""
        if len(self.masses) == 1:
            return jnp.broadcast_to(x.sum(), x.shape)
        return jax.ops.segment_sum(x, self.component, len(self.masses))[self.component]

    def centred(self, p: Array, weight: Array) -> Array:
        """A costate less its weighted mean in each component, which has no meaning."""
        return p - self.totals(weight * p) / (self.totals(weight) + 1e-30)

    def in_domain(self, m: np.ndarray) -> np.ndarray:
        """(n, d) -> (n,) bool."""
        if self._domain is None or not len(m):
            return np.ones(len(m), dtype=bool)
        rows = max(64, 1 << (len(m) - 1).bit_length())  # few shapes, so few compilations
        return in_batches(self._domain, rows, m)

    def draw(self, rng: np.random.Generator, n: int, kind: str) -> np.ndarray:
        """n laws of one of `KINDS`, (n, d). Where the domain holds few such, the nearest in it."""
        m = self._propose(rng, n, kind)
        for _ in range(self.redraws):
            outside = ~self.in_domain(m)
            if not outside.any():
                return m
            m[outside] = self._propose(rng, n, kind)[outside]
        return self.pulled_inside(rng, m, self.in_domain)

    def initials(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return np.tile(self.initial, (n, 1))

    def distances(self, m: np.ndarray) -> np.ndarray:
        """From `initial`, (n,)."""
        return np.abs(m - self.initial[None]).sum(axis=1)

    def near_initial(self, rng: np.random.Generator, others: np.ndarray) -> np.ndarray:
        """Laws at every distance from `initial`, each on the way to one of `others`, (n, d).

        In some, the states that `initial` leaves nearly empty are emptier still.
        """
        n, least = len(others), self.initial.min(initial=1e-3, where=self.initial > LEAST_TRACE)
        share = (least / 10) ** rng.random((n, 1))
        thin = (self.initial < self.even / 10)[None] & (rng.random((n, 1)) < 0.25)
        blur = np.exp(0.7 * rng.random((n, 1)) * rng.normal(size=others.shape))
        m = (1 - share) * self.initial[None] * blur + share * others
        m = self.project(m * np.where(thin, 1e-5 ** rng.random((n, 1)), 1))
        return np.where(self.in_domain(m)[:, None], m, others)

    def _by_component(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        if not self.component.any():
            return operation.reduce(values, axis=1, keepdims=True)
        order = np.argsort(self.component, kind="stable")
        first = np.flatnonzero(np.diff(self.component[order], prepend=-1))
        return operation.reduceat(values[:, order], first, axis=1)

    def project(self, weights: np.ndarray) -> np.ndarray:
        """Scale weights (n, d) to the conserved masses."""
        factors = self.masses[None] / (self.component_masses(weights) + 1e-300)
        return weights * factors.take(self.component, axis=1)

    def _propose(self, rng: np.random.Generator, n: int, kind: str) -> np.ndarray:
        d = len(self.initial)
        weights = rng.exponential(size=(n, d))
        if kind == "uniform":
            return self.project(weights)
        if kind == "trace":
            trace = 1e-2 * (1e2 * LEAST_TRACE) ** rng.random((n, 1)) * weights
            return self.project(self._propose(rng, n, "face") + trace)
        rank = rng.random((n, d))
        rank /= self._by_component(np.maximum, rank).take(self.component, axis=1)
        largest = np.bincount(self.component).max()
        if kind == "vertex":
            return self.project((rank == 1).astype(float))
        if kind == "face":
            return self.project(weights * (rank >= 1 - largest ** -rng.random((n, 1))))
        sparse = self.project(rank ** (0.5 * (6.0 * largest) ** rng.random((n, 1))))
        spread, share = rng.random((2, n, 1))
        inner = spread * self.project(weights) + (1 - spread) * self.project(np.ones((1, d)))
        share = np.clip(1.6 * share - 0.3, 0, 1) ** 2
        return share * inner + (1 - share) * sparse

    def pulled_inside(self, rng: np.random.Generator, m: np.ndarray, holds: Callable) -> np.ndarray:
        """Move each law at which a test fails along a line to one at which it holds."""
        known = np.vstack([self.initial[None], m])
        anchors = known[holds(known)]
        if not len(anchors):
            anchors = self._search_domain(rng)
        anchor = anchors[rng.integers(len(anchors), size=len(m))]
        for _ in range(60):
            outside = ~holds(m)
            if not outside.any():
                return m
            m = np.where(outside[:, None], m + rng.random((len(m), 1)) / 2 * (anchor - m), m)
        return np.where(holds(m)[:, None], m, anchor)

    def _search_domain(self, rng: np.random.Generator) -> np.ndarray:
        n = max(64, 2**21 // len(self.initial))
        tried = np.vstack([self._propose(rng, n, kind) for kind in KINDS])
        found = tried[self.in_domain(tried)]
        if not len(found):
            raise ProblemError(
                f"`domain` holds at none of {len(tried)} random laws, nor at `initial`. "
                "Widen it, or give an `initial` inside it."
            )
        return found
