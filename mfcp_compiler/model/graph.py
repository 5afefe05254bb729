"""The edges along which mass moves, and the layout of arrays that hold one number per edge."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

_FEW = 400
"""Up to so many states times edges, sums are masked, since a scatter keeps a loop from fusing."""


@dataclass(frozen=True, eq=False)
class DenseGraph:
    """Edge arrays have shape (d, d). Rates must be zero where `present` is false."""

    present: np.ndarray  # (d, d) bool, false on the diagonal

    @classmethod
    def complete(cls, d: int) -> DenseGraph:
        return cls(~np.eye(d, dtype=bool))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.present.shape

    @cached_property
    def source(self) -> np.ndarray:
        return np.nonzero(self.present)[0]

    @cached_property
    def target(self) -> np.ndarray:
        return np.nonzero(self.present)[1]

    is_open = False

    def prices(self, p: Array) -> Array:
        """p_j - p_i on each edge i -> j."""
        return p[None, :] - p[:, None]

    def fluxes(self, m: Array, rates: Array) -> Array:
        return m[:, None] * rates

    def per_head(self, m: Array, values: Array) -> Array:
        return self.outgoing(values)

    def drift(self, m: Array, rates: Array) -> Array:
        return m @ rates - m * rates.sum(axis=1)

    def outgoing(self, values: Array) -> Array:
        """The sum over each state's edges, (d,)."""
        return values.sum(axis=1)

    def generator(self, rates: Array, p: Array) -> Array:
        """sum_j Q_ij (p_j - p_i) for each state, (d,), with no array of the products."""
        p = p - p[0]
        return rates @ p - rates.sum(axis=1) * p

    def matrix(self, values: Array) -> Array:
        return values

    def listed(self, values: Array) -> Array:
        """An edge array in the order of `source` and `target`, (E,)."""
        return values[self.source, self.target]

    def unlisted(self, values: Array) -> Array:
        return jnp.zeros(self.shape, values.dtype).at[self.source, self.target].set(values)


@dataclass(frozen=True, eq=False)
class SparseGraph:
    """Edge arrays have shape (E,). Two edges may join the same states; their rates add up.

    An end at `size` is the outside, which has the mass 1 and the costate 0.
    """

    size: int
    source: np.ndarray  # (E,) int
    target: np.ndarray  # (E,) int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @cached_property
    def is_open(self) -> bool:
        return self.size in self.source or self.size in self.target

    def prices(self, p: Array) -> Array:
        """p_j - p_i on each edge i -> j."""
        return self._at(self.target, p, 0) - self._at(self.source, p, 0)

    def fluxes(self, m: Array, rates: Array) -> Array:
        return self._at(self.source, m, 1) * rates

    def drift(self, m: Array, rates: Array) -> Array:
        flux = self.fluxes(m, rates)
        return self._by_state(self.target, flux) - self.outgoing(flux)

    def outgoing(self, values: Array) -> Array:
        """The sum over each state's edges, (d,)."""
        return self._by_state(self.source, values)

    def per_head(self, m: Array, values: Array) -> Array:
        """The same, with the values of the inflows shared among all heads."""
        if not self.is_open:
            return self.outgoing(values)
        return self.outgoing(values) + jnp.sum(values, where=self.source == self.size) / m.sum()

    def generator(self, rates: Array, p: Array) -> Array:
        """sum_j Q_ij (p_j - p_i) for each state, (d,)."""
        return self.outgoing(rates * self.prices(p))

    def matrix(self, values: Array) -> Array:
        """Without the inflows and outflows."""
        empty = jnp.zeros((self.size, self.size), values.dtype)
        return empty.at[self.source, self.target].add(values, mode="drop")

    def _at(self, ends: np.ndarray, x: Array, outside: int) -> Array:
        x = jnp.pad(x, (0, 1), constant_values=outside) if self.is_open else x
        if self.size * len(ends) <= _FEW:
            return jnp.where(ends[:, None] == np.arange(len(x))[None], x[None], 0).sum(1)
        return x[ends]

    def _by_state(self, ends: np.ndarray, values: Array) -> Array:
        if self.size * len(ends) <= _FEW:
            return jnp.where(np.arange(self.size)[:, None] == ends[None], values[None], 0).sum(1)
        return jnp.zeros(self.size, values.dtype).at[ends].add(values, mode="drop")

    def listed(self, values: Array) -> Array:
        """An edge array in the order of `source` and `target`, (E,)."""
        return values

    def unlisted(self, values: Array) -> Array:
        return values


Graph = DenseGraph | SparseGraph
