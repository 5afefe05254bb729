"""The HJB equation phi_t - r phi + min_u (drift . grad phi + F) = 0, with phi = G at T.

With the feedback held fixed the equation is linear in phi, and by the envelope theorem that leaves
its derivative in phi exact.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcp_compiler.equations.rows import Row
from mfcp_compiler.model import Model
from mfcp_compiler.model.signs import is_negative


class Response(NamedTuple):
    """What the optimal control does at the prices of a costate."""

    control: Array
    drift: Array  # (d,)
    cost: Array
    leaving: Array  # (d,), the rate out of each state
    valid: Array  # whether all is finite and no rate is negative


def respond(model: Model, t: Array, m: Array, p: Array) -> Response:
    u = model.optimal_control(t, m, p)
    field = model.field(t, m, u)
    leaving = model.leaving(t, m, u, field.rates)
    backwards = is_negative(model, field.rates.min(initial=0))
    valid = jnp.isfinite(field.cost + field.drift.sum()) & ~backwards
    return Response(u, field.drift, field.cost, leaving, valid)


def adjoint(model: Model, t: Array, m: Array, u: Array, p: Array) -> Array:
    """-dp/dt along a flow, by Pontryagin's principle. At a kink or a pole in m it is taken as 0."""

    def hamiltonian(m: Array) -> Array:
        field = model.field(t, m, model.held_to_resources(t, m, u))
        return field.drift @ p + field.cost

    slope = jax.grad(hamiltonian)(m) - model.discount * p
    return jnp.where(jnp.isfinite(slope), slope, 0)


def residual(model: Model, value: Array, rate: Array, p: Array, drift: Array, cost: Array) -> Array:
    """From phi, its rate in time and its gradient p, under a control with this drift and cost."""
    return rate - model.discount * value + drift @ p + cost


def residual_row(model: Model, t: Any, m: Any, drift: Any, cost: Any, weight: Any) -> Row:
    level = jnp.full_like(cost, -model.discount)
    return Row(t, m, level, jnp.ones_like(cost), jnp.ones_like(t), drift, cost, weight)


def value_row(t: Any, m: Any, value: Any, weight: Any) -> Row:
    ones = jnp.ones_like(value)
    return Row(t, m, ones, ones, jnp.zeros_like(t), jnp.zeros_like(m), -value, weight)


def costate_row(t: Any, m: Any, costate: Any, direction: Any, weight: Any) -> Row:
    offset = -jnp.sum(direction * costate, axis=-1)
    return Row(
        t,
        m,
        jnp.zeros_like(offset),
        jnp.ones_like(offset),
        jnp.zeros_like(t),
        direction,
        offset,
        weight,
    )
