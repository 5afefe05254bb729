"""A damped Gauss-Newton step with momentum and geodesic acceleration, solved in sample space."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcp_compiler.dgm.jacobian import linearise, upper_gram
from mfcp_compiler.dgm.networks import Network, Weights
from mfcp_compiler.dgm.rows import Rows, row_values

MOMENTUM = 0.9
DAMPING = 0.3
"""The ridge, as a share of the rows' sum of squares. That bounds a move at any size of the loss."""
OUTLIER = 3.0
"""Rows past this many times the mean count by their size, not by its square."""
ANCHORS = 3.0
"""The anchors' mean size, in units of the equation's."""


class Step(NamedTuple):
    values: Array  # the rows before the step
    weights: Weights
    memory: Any
    sound: Array  # whether to keep it


def gauss_newton_step(
    network: Network,
    weights: Weights,
    previous: Weights,
    rows: Rows,
    rate: Array,
    anchors: int,
    anchoring: Array,
) -> Step:
    """Take the share `rate` of the move nearest to the previous one that nearly zeroes the rows."""
    values, layers = linearise(network, weights, rows)
    trust = _trust(values, anchors, anchoring)
    before = jnp.sum(trust * values**2)
    gram = upper_gram(layers.values(), len(values))
    ridge = DAMPING * before / jnp.maximum(trust, 1e-12) + 1e-14 * jnp.diagonal(gram) + 1e-300
    factor = jax.lax.linalg.cholesky((gram + jnp.diag(ridge)).T, symmetrize_input=False)

    def effect(move: Weights) -> Array:
        return jnp.asarray(sum(layer.times(move[name]) for name, layer in layers.items()))

    def shortest_move(change: Array) -> Weights:
        y = jax.scipy.linalg.cho_solve((factor, True), change)
        return {name: layer.transposed(y) for name, layer in layers.items()}

    carried = jax.tree.map(lambda x: MOMENTUM * x, previous)
    move = jax.tree.map(jnp.add, carried, shortest_move(values - effect(carried)))
    moved = jax.tree.map(lambda w, dw: w - rate * dw, weights, move)
    # Take back what the network's curvature added to the rows.
    bend = row_values(network, moved, rows) - (values - rate * effect(move))
    moved = jax.tree.map(jnp.subtract, moved, shortest_move(bend))
    after = jnp.sum(trust * row_values(network, moved, rows) ** 2)
    return Step(values, moved, move, after <= before)


def _trust(values: Array, anchors: int, anchoring: Array) -> Array:
    """The weight of each row's square."""
    parts = jnp.split(values, [len(values) - anchors])
    sizes = [jnp.abs(part).mean() + 1e-300 for part in parts]
    equation, anchor = (
        1 / jnp.hypot(1, part / (OUTLIER * size)) for part, size in zip(parts, sizes, strict=True)
    )
    balance = jnp.minimum(ANCHORS * sizes[0] / sizes[1], 10)
    return jnp.concatenate([equation, anchor * anchoring * balance**2])
