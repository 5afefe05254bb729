"""The master equation of a game: U_t + drift . grad U + min_u (f + Q U) - r U = 0, U = g at T.

U has an entry for each state, and its own differences are the prices. The envelope theorem does
not cover the crowd's drift, which moves with U. So U is corrected as Newton's method would: along
a flow, the equation is read with the agents replying to the corrected U.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.equations.rows import Row
from mfcp_compiler.model import Model
from mfcp_compiler.model.players import best_reply


class Reading(NamedTuple):
    """Each is (d,)."""

    drift: Array
    outlay: Array
    """-dU/dt along the flow."""
    residual: Array
    leaving: Array


def read(model: Model, function: Callable, t: Array, m: Array, values: Array) -> Reading:
    """With U taken to be `values` here, and to have the slopes of `function`."""
    here, is_player = best_reply(model, t, m, values), np.arange(model.size) < model.players
    drift, outlay = here.drift(model, m), jnp.where(is_player, here.outlay(model, values), 0)
    change = jax.jvp(function, (t, m), (jnp.ones_like(t), drift))[1].astype(float)
    return Reading(drift, outlay, change + outlay, model.graph.outgoing(here.rates))


def values_row(t: Any, m: Any, values: Any, blend: Any) -> Row:
    """A blend of the states' U is known."""
    offset = -jnp.sum(blend * values, axis=-1)
    return Row(t, m, blend, 0 * blend, 0 * t, 0 * m, offset, jnp.ones_like(t))


def outlay_row(t: Any, m: Any, drift: Any, outlay: Any, blend: Any) -> Row:
    """So is its rate along the flow."""
    offset = jnp.sum(blend * outlay, axis=-1)
    return Row(t, m, 0 * blend, blend, jnp.ones_like(t), drift, offset, jnp.ones_like(t))
