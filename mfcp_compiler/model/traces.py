"""The sets of states that can grow from a trace, as an infection does, but never from nothing.

V depends on the logarithm of the mass in such a set.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mfcp_compiler.model.graph import Graph


def growing_sets(graph: Graph, open_at: np.ndarray) -> np.ndarray:
    """From which edges have a rate at each vertex, (d, edges).

    An edge with none while its source holds all the mass needs a catalyst. Mass begets mass along
    the other edges, and from a catalyst to its edge's target. A growing set is a cycle of that
    relation through a catalyst, which no other edge feeds.
    """
    d, kept = len(open_at), graph.target < len(open_at)
    source, target, open_at = graph.source[kept], graph.target[kept], open_at[:, kept]
    free = np.vstack([open_at, open_at.all(axis=0)])[source, np.arange(len(source))]
    catalyst, edge = np.nonzero(open_at & ~free[None])
    begets = np.append(source[free], catalyst), np.append(target[free], target[edge])
    links = coo_array((np.ones(len(begets[0])), begets), (d + 1, d + 1))
    cycle = connected_components(links, connection="strong")[1]
    growing = cycle[catalyst][cycle[catalyst] == cycle[target[edge]]]
    fed = cycle[target][free & (cycle[source] != cycle[target])]
    masks = np.setdiff1d(growing, fed)[:, None] == cycle[None, :d]
    return masks[~masks.all(axis=1)]
