"""The equation of N agents: V_t - r V + min_u (sum_e m_i Q_e z_e + F) = 0, with V = G at T.

The price of the edge i -> j is a difference, z = N (V(m + (e_j - e_i) / N) - V(m)). Along a path,
the residual is what is left of the cost once the martingale of V is taken out.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model import Model

_FEW_EDGES = 64
_SAMPLED = 4
"""Edges of a dense graph whose differences are taken in full, for each residual."""

Value = Callable[[Array, Array], Array]


class Jumps(NamedTuple):
    """What a control does to N agents."""

    flux: Array  # (E,), m_i Q_e
    drift: Array  # (d,)
    terms: Array
    """Of the running cost."""
    residual: Array
    edge: Array
    """One that is drawn by its flux."""


def passes(model: Model) -> int:
    """Of the network, for the prices at one point."""
    edges = len(model.graph.source)
    return edges if edges <= max(_FEW_EDGES, 4 * model.size) else 2 * model.size


def prices(model: Model, agents: int, value: Value, t: Array, m: Array) -> Array:
    """An edge array, which is 0 out of an empty state.

    On a dense graph a jump is taken apart: the agent leaves i for the crowd at large, and comes
    from there to j. That leaves out how the two halves interact, which is of order 1 / N.
    """
    graph, d = model.graph, model.size
    if passes(model) == len(graph.source):
        return graph.unlisted(differences(model, agents, value, t, m, np.arange(passes(model))))
    space = model.state_space
    crowd = jnp.where(
        space.component[:, None] == space.component[None], (m / (space.totals(m) + 1e-300))[None], 0
    )
    moves = np.eye(d) - crowd
    leaves, arrives = jnp.split(_changes(agents, value, t, m, jnp.vstack([-moves, moves])), 2)
    is_held = agents * m[graph.source] > 0.5
    return graph.unlisted(jnp.where(is_held, leaves[graph.source] + arrives[graph.target], 0))


def differences(
    model: Model, agents: int, value: Value, t: Array, m: Array, edges: Array | np.ndarray
) -> Array:
    """The prices of some edges, in full."""
    is_held = agents * m[jnp.asarray(model.graph.source)[edges]] > 0.5
    moves = jax.vmap(partial(move_along, model))(edges)
    return jnp.where(is_held, _changes(agents, value, t, m, moves), 0)


def move_along(model: Model, edge: Array | np.ndarray) -> Array:
    """e_j - e_i."""
    source, target = (jnp.asarray(x)[edge] for x in (model.graph.source, model.graph.target))
    return jax.nn.one_hot(target, model.size, dtype=float) - jax.nn.one_hot(
        source, model.size, dtype=float
    )


def jumps(
    model: Model, agents: int, value: Value, t: Array, m: Array, z: Array, u: Array, key: Array
) -> Jumps:
    """Given the `prices` z. Where those are not exact, sampled edges make the residual unbiased."""
    graph, field, z = model.graph, model.field(t, m, u), model.graph.listed(z)
    flux = graph.listed(graph.fluxes(m, field.rates))
    totals = jnp.cumsum(jnp.maximum(flux, 0))
    marks = totals[-1] * jax.random.uniform(key, (_SAMPLED,))
    edges = jnp.searchsorted(totals[:-1], marks, side="right", method="compare_all")
    here, rate = jax.jvp(lambda t: value(t, m).astype(float), (t,), (jnp.ones_like(t),))
    residual = rate - model.discount * here + flux @ z + field.cost
    if passes(model) < len(flux):
        residual += totals[-1] * jnp.mean(differences(model, agents, value, t, m, edges) - z[edges])
    return Jumps(flux, field.drift, field.listed_terms, residual, edges[0])


def _changes(agents: int, value: Value, t: Array, m: Array, moves: Array) -> Array:
    """Of V, times N. A law that no agent can reach may have no value."""
    laws = jnp.maximum(m[None] + jnp.pad(moves, [(1, 0), (0, 0)]) / agents, 0)
    values = jax.vmap(partial(value, t))(laws).astype(float)
    return jnp.nan_to_num(agents * (values[1:] - values[0]), posinf=0, neginf=0)
