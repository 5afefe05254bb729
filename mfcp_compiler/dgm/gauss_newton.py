"""Levenberg-Marquardt steps with momentum and geodesic acceleration, solved in sample space."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import cost, split_points
from mfcp_compiler.dgm.jacobian import linearise, upper_gram
from mfcp_compiler.dgm.losses import row_values
from mfcp_compiler.dgm.networks import ValueFunction, Weights
from mfcp_compiler.dgm.stepping import Schedule, Step
from mfcp_compiler.model.candidates import choose

MOMENTUM = 0.9
DAMPING = 0.3
"""The ridge, as a share of the rows' sum of squares. That bounds a move at any size of the loss."""
OUTLIER = 3.0
"""Rows past this many times the mean count by their size, not by its square."""
TARGETS = 3.0
"""The mean size of each kind of target row, in units of the equation's."""
RIDGE = 1e-14
"""The least, as a share of the diagonal, so that rounding leaves the matrix positive."""


class GaussNewton:
    """Takes a share of the move nearest to the previous one that nearly zeroes a batch's rows."""

    dtype, updates, learning_rate, batches = np.float64, 1, 0.4, (384, 1024)
    replay, youth = 40_000, 0.4  # it meets each batch nearly exactly, so they must differ widely
    most_reuse = 4.0

    def initial_memory(self, weights: Weights) -> Any:
        return jax.tree.map(np.zeros_like, weights)

    def refreshed(self, memory: Any) -> Any:
        return memory

    def operations(self, weights: Weights, batch: int) -> float:
        sides = sum(sum(matrix.shape) for matrix in weights.values())
        return cost(
            0.8 * batch**2 * sides + 0.6 * batch**3 + batch * (2e4 + 80 * sides), 600 + batch / 2
        )

    def step(self, loss: Any, phi: ValueFunction, memory: Any, batch: Any, now: Schedule) -> Step:
        kinds = loss.rows(phi, jax.tree.map(lambda x: x[0], batch), jax.random.key(now.seed))
        rows, cuts = jax.tree.map(lambda *x: jnp.concatenate(x), *kinds), [len(x.t) for x in kinds]
        values, layers = split_points(linearise)(phi, rows)
        parts = jnp.split(values, np.cumsum(cuts)[:-1].tolist())
        robust = _robust_weights(parts, now.targets)
        before = jnp.sum(robust * values**2)
        gram = upper_gram([x.scaled(now.unit(name)) for name, x in layers.items()], len(values))
        ridge = DAMPING * before / jnp.maximum(robust, 1e-12) + RIDGE * jnp.diagonal(gram) + 1e-300
        factor = jax.lax.linalg.cholesky((gram + jnp.diag(ridge)).T, symmetrize_input=False)

        def effect(move: Weights) -> Array:
            return jnp.asarray(sum(layer.times(move[name]) for name, layer in layers.items()))

        def shortest_move(change: Array) -> Weights:
            y = jax.scipy.linalg.cho_solve((factor, True), change)
            return {
                name: layer.transposed(now.unit(name) ** 2 * y) for name, layer in layers.items()
            }

        def values_at(weights: Weights) -> Array:
            return row_values(replace(phi, weights=weights), rows)

        carried = jax.tree.map(lambda x: MOMENTUM * x, memory)
        move = jax.tree.map(jnp.add, carried, shortest_move(values - effect(carried)))
        moved = jax.tree.map(lambda w, dw: w - now.rate * dw, phi.weights, move)
        # Take back what the network's curvature added to the rows.
        bend = values_at(moved) - (values - now.rate * effect(move))
        moved = jax.tree.map(jnp.subtract, moved, shortest_move(bend))
        accepted = jnp.sum(robust * values_at(moved) ** 2) <= before
        weights, memory = choose(
            accepted,
            (moved, move),
            (phi.weights, jax.tree.map(jnp.zeros_like, move)),  # nor may it return as momentum
        )
        equation, *targets = (jnp.mean(part**2) for part in parts)
        return Step(weights, memory, equation, sum(targets, 0 * equation))


def _robust_weights(parts: list[Array], targets: Array) -> Array:
    """Of each row's square. The first part is the equation's."""
    sizes = [jnp.abs(part).mean() + 1e-300 for part in parts]
    balances: list[Any] = [
        1.0,
        *(targets * jnp.minimum(TARGETS * sizes[0] / x, 10) ** 2 for x in sizes[1:]),
    ]
    kinds = zip(parts, sizes, balances, strict=True)
    return jnp.concatenate([b / jnp.hypot(1, part / (OUTLIER * size)) for part, size, b in kinds])
