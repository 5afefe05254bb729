"""The sets of states that can grow from a trace, as an infection does, but never from nothing.

V depends on the logarithm of the mass in such a set.
"""

import jax
import numpy as np
from jax import Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mfcp_compiler.model import Model

_MOST_NUMBERS = 2**24


def growing_sets(model: Model) -> list[list[int]]:
    """An edge whose rate is 0 while its source holds all the mass needs a catalyst.

    Mass begets mass along the other edges, and from a catalyst to its edge's target. A growing set
    is a cycle of that relation through a catalyst, which no other edge feeds.
    """
    d, source, target = model.size, model.graph.source, model.graph.target
    if d * model.entries > _MOST_NUMBERS:
        return []

    def rates(m: Array) -> Array:
        u = model.control_set.sample(0.37) + 0 * m[0]
        return model.graph.listed(model.field(0.37 * model.horizon + 0 * m[0], m, u).rates)

    open_at = np.asarray(jax.jit(jax.vmap(rates))(np.eye(d))) > 1e-20 / model.horizon
    free = open_at[source, np.arange(len(source))]
    catalyst, edge = np.nonzero(open_at & ~free[None])
    begets = np.append(source[free], catalyst), np.append(target[free], target[edge])
    graph = coo_array((np.ones(len(begets[0])), begets), (d, d))
    cycle = connected_components(graph, connection="strong")[1]
    growing = cycle[catalyst][cycle[catalyst] == cycle[target[edge]]]
    fed = cycle[target][free & (cycle[source] != cycle[target])]
    sets = (np.flatnonzero(cycle == k).tolist() for k in np.setdiff1d(growing, fed))
    return [members for members in sets if len(members) < d]
