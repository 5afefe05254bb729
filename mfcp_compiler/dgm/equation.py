"""The HJB equation at a batch of points, under the feedback that phi gives."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcp_compiler.dgm.devices import map_points
from mfcp_compiler.dgm.networks import ValueFunction, apply
from mfcp_compiler.model.signs import is_negative


class Local(NamedTuple):
    """One entry per point."""

    value: Array
    residual: Array  # phi_t - r phi + drift . p + F
    drift: Array  # (n, d)
    cost: Array
    transport: Array  # drift . p
    fit: Array  # whether all is finite and no rate is negative
    features: Any
    direction: Any  # the features' derivative along the flow


def evaluate(phi: ValueFunction, t: Array, m: Array, signs: bool = True) -> Local:
    """`signs` has the rates checked, which costs another pass over the edges."""
    model = phi.network.model

    def respond(t: Array, m: Array, p: Array) -> tuple[Array, Array, Array]:
        u = model.optimal_control(t, m, p)
        lowest = model.field(t, m, u).rates.min(initial=0) if signs else jnp.zeros(())
        return model.field(t, m, u).drift, model.field(t, m, u).cost, lowest

    # One linearisation of the features serves both the gradient and the derivative along the flow.
    features, along = jax.linearize(phi.features, t, m)
    value, pull = jax.vmap(jax.value_and_grad(partial(apply, phi.network, phi.weights)))(features)
    rate, p = jax.linear_transpose(along, t, m)(pull)
    drift, cost, lowest_rate = map_points(model, respond, t, m, p)
    transport = jnp.sum(drift * p, axis=1)
    residual = rate - model.discount * value + transport + cost
    fit = jnp.isfinite(residual) & ~is_negative(model, lowest_rate)
    direction = along(jnp.ones_like(t), drift)
    return Local(value, residual, drift, cost, transport, fit, features, direction)
