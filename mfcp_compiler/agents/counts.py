"""N agents as a count in each state, and the rates at which those counts change."""

from numbers import Integral

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import checked_start
from mfcp_compiler.model import Model
from mfcp_compiler.model.signs import bad_rate, is_negative

MOST_AGENTS = 10**12


def round_counts(law: np.ndarray, agents: int) -> np.ndarray:
    """Round `agents * law` by largest remainder; on a tie the earlier state gains."""
    if not isinstance(agents, Integral) or not 1 <= agents <= MOST_AGENTS:
        raise ProblemError(
            f"the number of agents must be a whole number from 1 to {MOST_AGENTS:,}; got {agents}."
        )
    shares = agents * law / law.sum()
    counts = np.floor(shares).astype(np.int64)
    largest = np.argsort(-np.round(shares - counts, 9), kind="stable")
    counts[largest[: agents - counts.sum()]] += 1
    return counts


def require_agents(model: Model) -> None:
    """N agents keep shared resources. Their number is fixed, and their flow is random."""
    if model.is_open:
        raise ProblemError("N agents cannot be an open population, whose number changes.")
    for row in model.constraints.rows("cap", "budget", "target"):
        kind = {"cap": "cap on the state", "target": "final target"}.get(
            model.constraints.kinds[row], "budget"
        )
        raise ProblemError(
            f"N agents cannot take the {kind} '{model.constraints.names[row]}', since their flow "
            "is random. Of the constraints, they take only shared resources."
        )


def rounded_start(
    model: Model, agents: int, initial: np.ndarray | None, t: float
) -> tuple[float, np.ndarray]:
    require_agents(model)
    t, law = checked_start(model, t, model.initial if initial is None else initial)
    return t, round_counts(law, agents)


def edge_moves(model: Model, edges: np.ndarray) -> np.ndarray:
    """The change in the counts when one agent takes each of these edges, (n, d)."""
    moves = np.zeros((len(edges), model.size), dtype=np.int64)
    moves[np.arange(len(edges)), model.graph.target[edges]] += 1
    moves[np.arange(len(edges)), model.graph.source[edges]] -= 1
    return moves


def intensities(model: Model, t: Array, counts: Array, u: Array) -> Array:
    """Jumps per unit of time on each edge, (E,). A rate that is zero up to rounding gives zero."""
    counts = counts.astype(float)
    graph, leaving = model.graph, counts[model.graph.source]
    rates = graph.listed(model.field(t, counts / counts.sum(), u).rates)
    rates = jnp.where(leaving > 0, rates, 0)
    return leaving * jnp.where(is_negative(model, -jnp.abs(rates)), rates, 0 * rates)


def require_rates(model: Model, t: np.ndarray, counts: np.ndarray, flux: np.ndarray) -> None:
    """Refuse intensities (n, E) that are negative or not finite, at times (n,), counts (n, d)."""
    faults = np.argwhere(~(np.isfinite(flux) & (flux >= 0)))
    if len(faults):
        row, edge = faults[0]
        rate = flux[row, edge] / counts[row, model.graph.source[edge]]
        where = place(model, t[row], counts[row])
        raise bad_rate(model, edge, rate, f"{where}, which these agents can reach")


def place(model: Model, t: float, counts: np.ndarray) -> str:
    held = [f"{model.states[i]}={counts[i]}" for i in np.flatnonzero(counts)]
    return f"t = {t:.6g} with the counts {', '.join(held[:12])}{', ...' * (len(held) > 12)}"
