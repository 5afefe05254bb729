"""N agents as a count in each state, and the rates at which those counts change."""

from numbers import Integral

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import checked_start
from mfcp_compiler.model import Model
from mfcp_compiler.model.signs import bad_rate, is_negative
from mfcp_compiler.tables.laws import MOST_ROUNDING

MOST_AGENTS = 10**12

_OFF_A_COUNT = 0.005
"""In agents: how far the digits of a law may leave it from a whole number."""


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


def nearest_laws(model: Model, agents: int, laws: np.ndarray) -> np.ndarray:
    """Laws (n, d) that N agents can form, with the conserved counts of the rounded `initial`.

    One that rounding takes out of the domain becomes that `initial`.
    """
    space, first = model.state_space, round_counts(model.initial, agents)
    counts = np.zeros(laws.shape)
    for block in range(len(space.masses)):
        members = space.component == block
        total, masses = first[members].sum(), laws[:, members] + 1e-300
        shares = total * masses / masses.sum(axis=1, keepdims=True)
        whole = np.floor(shares)
        ranks = np.argsort(-np.round(shares - whole, 9), kind="stable").argsort()
        counts[:, members] = whole + (ranks < total - whole.sum(axis=1, keepdims=True))
    strays = space.in_domain(laws) & ~space.in_domain(counts / agents)
    return np.where(strays[:, None], first[None], counts) / agents


def counted_laws(model: Model, agents: int, given: np.ndarray, rounds: bool) -> np.ndarray:
    """Laws, (d,) or (n, d), from counts or from laws that are multiples of 1 / N."""
    rows = np.atleast_2d(given)
    totals = rows.sum(axis=1)
    for k in np.flatnonzero(
        (np.abs(totals - 1) > MOST_ROUNDING) & (np.abs(totals - agents) > 1e-6)
    ):
        raise ProblemError(
            f"{_which(k, rows)} adds up to {totals[k]:g}. Give a law, which adds up to 1, or "
            f"the counts of this run's {agents:,} agents."
        )
    counts = agents * rows / totals[:, None]
    for k in np.flatnonzero(np.abs(counts - counts.round()).max(axis=1) > _OFF_A_COUNT):
        counts[k] = nearest = round_counts(rows[k], agents)
        if not rounds:
            listed = ",".join(map(str, nearest[:12])) + ",..." * (model.size > 12)
            raise ProblemError(
                f"{_which(k, rows)} is no multiple of 1/{agents}. Give counts, such as {listed}, "
                "or pass --round (round=True) to take the nearest."
            )
    return counts.round().reshape(given.shape) / agents


def _which(k: int | np.integer, rows: np.ndarray) -> str:
    return f"point {k + 1}" if len(rows) > 1 else "this law"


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
