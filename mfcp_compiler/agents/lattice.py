"""The counts that N agents can reach from a start, and which jump leads to which."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from mfcp_compiler.agents.counts import edge_moves, intensities, require_rates
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches

MOST_ENTRIES = 2 * 10**7
"""Counts times edges: what one step of the equation holds in memory."""
MOST_WORK = 10**10
"""Entries times N, since the equation's steps shrink as 1/N."""


@dataclass(frozen=True)
class Lattice:
    counts: np.ndarray  # (L, d); the distinct starts come first
    neighbours: np.ndarray  # (L, E): the row that each jump leads to; its own if it cannot happen


def size_bound(model: Model, start: np.ndarray) -> int:
    """At least the number of counts that can be reached, from the edges alone."""
    graph, d = model.graph, model.size
    links = coo_array((np.ones(len(graph.source)), (graph.source, graph.target)), (d, d)).tocsr()
    most = np.zeros(d, dtype=np.int64)
    for state in np.flatnonzero(start):
        most[breadth_first_order(links, state, return_predecessors=False)] += start[state]
    block = connected_components(links, directed=False)[1]
    size = 1
    for members in (block == b for b in np.unique(block[start > 0])):
        caps, agents = sorted(most[members & (most > 0)].tolist()), int(start[members].sum())
        simplex = math.comb(agents + len(caps) - 1, len(caps) - 1)
        size *= min(simplex, math.prod(cap + 1 for cap in caps[:-1]))
    return size


def require_fit(model: Model, start: np.ndarray) -> None:
    size, agents = size_bound(model, start), int(start.sum())
    width = max(len(model.graph.source), model.size)
    limit = min(MOST_ENTRIES, MOST_WORK // agents) // width
    if size > max(limit, 1):
        written = f"{size:,}" if size < 10**15 else f"10^{math.ceil(math.log10(size))}"
        raise ProblemError(
            f"the lattice of {agents:,} agents holds up to {written} counts, and the limit for "
            f"that many on these edges is {limit:,}. Use fewer agents, or `simulate --agents`."
        )


def reachable(model: Model, starts: np.ndarray, t: float) -> Lattice:
    """Search breadth first, along the jumps that some control makes possible at some time."""
    for start in (starts := np.atleast_2d(starts)):
        require_fit(model, start)
    batch = int(np.clip(2**12 // max(len(model.graph.source), 1), 1, 256))
    possible = _possible_jumps(model, t, batch)
    queue, neighbours, done = list(dict.fromkeys(map(np.ndarray.tobytes, starts))), [], 0
    rows = {key: row for row, key in enumerate(queue)}
    while done < len(queue):
        counts = _unpack(queue[done : done + batch], model.size)
        opened = possible(counts)
        origin, edge = np.nonzero(opened)
        ends = np.repeat(done + np.arange(len(counts))[:, None], opened.shape[1], axis=1)
        found = []
        for key in map(np.ndarray.tobytes, counts[origin] + edge_moves(model, edge)):
            found.append(rows.setdefault(key, len(queue)))
            if len(rows) > len(queue):
                queue.append(key)
        ends[origin, edge] = found
        neighbours.append(ends.astype(np.int32))
        done += len(counts)
    return Lattice(_unpack(queue, model.size), np.vstack(neighbours))


def _unpack(keys: list[bytes], d: int) -> np.ndarray:
    return np.frombuffer(b"".join(keys), dtype=np.int64).reshape(-1, d)


def _possible_jumps(model: Model, t: float, batch: int) -> Callable[[np.ndarray], np.ndarray]:
    """Counts (n, d) -> (n, E) bool, for n up to `batch`."""
    cuts = model.timeline.nodes(t)
    times = np.union1d(np.linspace(t, model.end, 17), (cuts[1:] + cuts[:-1]) / 2)
    controls = _probe_controls(model)

    def possible(counts: np.ndarray) -> np.ndarray:
        opened, least, when = in_batches(partial(_extremes, model, times, controls), batch, counts)
        require_rates(model, times[when], counts, least)
        return opened

    return possible


@partial(jax.jit, static_argnums=0)
def _extremes(model: Model, times: Array, controls: Array, counts: Array) -> tuple[Array, ...]:
    """Whether each intensity (n, E) is ever positive, its least value, and when (n,)."""

    def at(t: Array, n: Array) -> Array:
        return jax.vmap(partial(intensities, model, t, n))(controls)

    flux = jax.vmap(lambda n: jax.vmap(at, (0, None))(times, n))(counts)  # (n, time, control, E)
    least = jnp.where(jnp.isfinite(flux), flux, 0).min(axis=2)  # a bound may be a pole
    return (flux > 0).any(axis=(1, 2)), least.min(axis=1), (least < 0).any(axis=2).argmax(axis=1)


def _probe_controls(model: Model) -> np.ndarray:
    """Two opposite corners of the box of controls, and some points inside it."""
    shares = np.random.default_rng(0).beta(0.5, 0.5, (8, *model.lower.shape))
    return np.array([replace(model.control_set, ample=1e3).sample(x) for x in (0, 1, *shares)])
