"""The rows' Jacobian J in the weights. It is kept in factors, layer by layer, and never formed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import on_accelerator
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.equations.rows import Row

TILE = 56
"""The most rows in a tile of the Gram matrix, so that its products stay in a processor's cache."""


class Layer(NamedTuple):
    """Row b's Jacobian in one layer is inputs[b] x pull[b] + input_slopes[b] x slope_pull[b]."""

    inputs: Array
    input_slopes: Array
    pull: Array
    slope_pull: Array

    def scaled(self, factor: Array) -> Layer:
        return self._replace(inputs=factor * self.inputs, input_slopes=factor * self.input_slopes)

    def times(self, move: Array) -> Array:
        """J move."""
        change = (self.inputs @ move) * self.pull + (self.input_slopes @ move) * self.slope_pull
        return change.sum(axis=1)

    def transposed(self, y: Array) -> Array:
        """J^T y."""
        y = y[:, None]
        return self.inputs.T @ (y * self.pull) + self.input_slopes.T @ (y * self.slope_pull)


def linearise(phi: ValueFunction, rows: Row) -> tuple[Array, dict[str, Layer]]:
    """The rows' values, and their Jacobian in factors, found by nudging each layer's output."""

    def nudged(nudges: dict[str, Array], t: Array, m: Array) -> tuple[Array, dict[str, Array]]:
        inputs = {}

        def dense(name: str, h: Array, outputs: int) -> Array:
            inputs[name] = jnp.append(h, 1.0)
            return phi.dense(name, h, outputs) + nudges[name]

        return phi.network(dense, t, m, float), inputs

    def one(nudges: Any, slope_nudges: Any, row: Row) -> tuple[Array, Any]:
        (value, inputs), (slope, input_slopes) = jax.jvp(
            nudged, (nudges, row.t, row.m), (slope_nudges, row.dt, row.dm)
        )
        return row.misfit(value, slope), (inputs, input_slopes)

    zeros = {name: jnp.zeros(matrix.shape[1]) for name, matrix in phi.weights.items()}
    differentiate = jax.vmap(jax.value_and_grad(one, (0, 1), has_aux=True), (None, None, 0))
    (values, inputs), pulls = differentiate(zeros, zeros, rows)
    return values, {name: Layer(*(part[name] for part in (*inputs, *pulls))) for name in zeros}


def upper_gram(layers: Iterable[Layer], n: int) -> Array:
    """A matrix (n, n) whose upper triangle is that of J J^T.

    Its cost goes with the layers' widths, not with their squares.
    """
    count = 1 if on_accelerator() else -(-n // TILE)
    size = -(-n // count)

    def tiled(*parts: Array) -> Array:
        padded = (jnp.pad(x, ((0, count * size - n), (0, 0))) for x in parts)
        return jnp.concatenate([x.reshape(count, size, -1) for x in padded], axis=1)

    factors = [(tiled(x.inputs, x.input_slopes), tiled(x.pull, x.slope_pull)) for x in layers]

    def tile(at: Array) -> Array:
        i, j = at
        both = jnp.asarray(sum((a[i] @ a[j].T) * (b[i] @ b[j].T) for a, b in factors))
        return both[:size, :size] + both[:size, size:] + both[size:, :size] + both[size:, size:]

    upper = np.triu_indices(count)
    place = np.zeros((count, count), dtype=int)
    place[upper] = np.arange(len(upper[0]))
    tiles = jax.lax.map(tile, np.column_stack(upper))[place]
    return tiles.swapaxes(1, 2).reshape(count * size, count * size)[:n, :n]
