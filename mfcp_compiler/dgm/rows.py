"""The loss, as rows that are linear in phi once the feedback is held fixed.

By the envelope theorem, holding it fixed leaves the derivative in the weights exact.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcp_compiler.dgm.devices import split_points
from mfcp_compiler.dgm.equation import Local, evaluate
from mfcp_compiler.dgm.networks import Network, ValueFunction, Weights, apply
from mfcp_compiler.dgm.sampling import Batch


class Rows(NamedTuple):
    """row = weight * (level * phi + the derivative of phi along `direction` + offset).

    The equation's rows come first, then the anchors'.
    """

    features: Any
    direction: Any
    level: Array
    offset: Array
    weight: Array


def row_values(network: Network, weights: Weights, rows: Rows) -> Array:
    values = jax.vmap(lambda features: apply(network, weights, features))
    value, slope = jax.jvp(values, (rows.features,), (rows.direction,))
    return rows.weight * (rows.level * value + slope + rows.offset)


def build_rows(phi: ValueFunction, batch: Batch) -> tuple[Rows, Local]:
    """Rows of weight 1, or 0 at an unfit point."""
    model, anchors = phi.network.model, len(batch.anchor_t)
    signs = len(model.graph.source) <= 1024  # on large graphs the flows' check has to do
    here = split_points(partial(evaluate, signs=signs))(phi, batch.t, batch.m)
    target = jnp.where(
        jnp.isnan(batch.target), jax.vmap(model.terminal_cost)(batch.anchor_m), batch.target
    )
    anchored = split_points(ValueFunction.features)(phi, batch.anchor_t, batch.anchor_m)
    rows = Rows(
        features=jax.tree.map(lambda *x: jnp.concatenate(x), here.features, anchored),
        direction=jax.tree.map(
            lambda x, y: jnp.concatenate([x, jnp.zeros_like(y)]), here.direction, anchored
        ),
        level=jnp.concatenate([jnp.full_like(batch.t, -model.discount), jnp.ones(anchors)]),
        offset=jnp.concatenate([here.cost, -target]),
        weight=jnp.concatenate([here.fit, jnp.isfinite(target)]).astype(float),
    )
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), rows), here


def relative(
    phi: ValueFunction, rows: Rows, here: Local, t: Array, fastest: float, typical: Array
) -> Rows:
    """Weigh each row by the relative error in V that it stands for.

    A residual acts for the time left at most, and briefly where the equation's terms are large.
    """
    model = phi.network.model
    span = 1 / (1 / (model.horizon - t + 1 / fastest) + model.discount)
    size = jnp.abs(here.value) + typical
    brief = size / (jnp.abs(here.transport) + jnp.abs(here.cost) + size / span)
    equation = jnp.where(here.fit, jnp.sqrt(span * brief) / size, 0)
    anchor = 1 / (jnp.abs(rows.offset[len(t) :]) + typical)
    return rows._replace(weight=rows.weight * jnp.concatenate([equation, anchor]))
