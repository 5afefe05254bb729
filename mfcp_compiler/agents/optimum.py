"""The exact optimum of the N-agent problem, and how it tends to the mean-field value.

On counts n, with m = n/N and the price z_e = N (V(n + e_j - e_i) - V(n)) on the edge i -> j,

    -dV/dt + r V + sup_u ( -sum_e m_i Q_e z_e - F ) = 0,        V(T, n) = G(m).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.integrate import RK45

from mfcp_compiler.agents.counts import (
    intensities,
    place,
    require_rates,
    rounded_start,
)
from mfcp_compiler.agents.lattice import Lattice, reachable, require_fit
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.planning.plan import plan

_TOLERANCE = 1e-10

Slope = Callable[[float, np.ndarray], np.ndarray]
"""(t, V on the lattice) -> dV/dt."""


@dataclass(frozen=True)
class Optimum:
    agents: int
    counts: np.ndarray  # (d,), the rounded start
    cost: float
    lattice: int
    """The number of counts that can be reached."""

    @property
    def law(self) -> np.ndarray:
        return self.counts / self.agents


@dataclass(frozen=True)
class Convergence:
    optima: tuple[Optimum, ...]
    mean_field: np.ndarray  # (n,), V at each rounded law
    errors: np.ndarray  # (n,), the estimated error of each V

    @property
    def agents(self) -> np.ndarray:
        return np.array([optimum.agents for optimum in self.optima])

    @property
    def costs(self) -> np.ndarray:
        return np.array([optimum.cost for optimum in self.optima])

    @property
    def gaps(self) -> np.ndarray:
        """V^N - V."""
        return self.costs - self.mean_field

    @property
    def resolved(self) -> np.ndarray:
        """Which gaps stand clear of the errors of their two terms."""
        return np.abs(self.gaps) > 3 * self.errors + 1e3 * _TOLERANCE * np.abs(self.costs)

    @property
    def rate(self) -> float | None:
        """The least-squares exponent in |V^N - V| ~ N^-rate, over the resolved gaps."""
        agents, gaps = self.agents[self.resolved], self.gaps[self.resolved]
        if len(set(agents)) < 2:
            return None
        return float(-np.polyfit(np.log(agents), np.log(np.abs(gaps)), 1)[0])


def solve_agents(
    model: Model, agents: int, *, initial: np.ndarray | None = None, t: float = 0.0
) -> Optimum:
    """The least expected cost per head of N agents who all see the counts."""
    t, start = rounded_start(model, agents, initial, t)
    [cost], size = values_at(model, np.array([t]), start[None], _TOLERANCE)
    return Optimum(agents, start, float(cost), size)


def values_at(
    model: Model, t: np.ndarray, counts: np.ndarray, tolerance: float
) -> tuple[np.ndarray, int]:
    """V^N at the times (n,) and counts (n, d), and the size of the lattice that they reach."""
    lattice = reachable(model, counts, t.min())
    values = np.asarray(jax.jit(jax.vmap(model.terminal_cost))(lattice.counts / counts[0].sum()))
    _require_finite(model, lattice, model.end, values)
    slope = _slope(model, lattice)
    scale = _scale(model, t.min(), slope, values)
    rows = (lattice.counts[None, : len(t)] == counts[:, None]).all(axis=2).argmax(axis=1)
    found = values[rows]
    for end, begin in pairwise(np.union1d(model.timeline.nodes(t.min()), t)[::-1]):
        values = _sweep(slope, values, begin, end, scale, tolerance, longest=model.end / 128)
        found = np.where(t == begin, values[rows], found)
    return found, len(values)


def compare_agents(
    model: Model, agents: Sequence[int], *, initial: np.ndarray | None = None, t: float = 0.0
) -> Convergence:
    """V^N for each N, beside the mean-field value V at the same rounded law."""
    for n in agents:
        require_fit(model, rounded_start(model, n, initial, t)[1])
    optima = tuple(solve_agents(model, n, initial=initial, t=t) for n in agents)
    plan_from = cache(lambda law: plan(model, t, np.array(law)))
    plans = [plan_from(tuple(optimum.law)) for optimum in optima]
    return Convergence(optima, *np.array([(best.cost, best.error) for best in plans]).T)


def _best_jumps(model: Model, t: Array, counts: Array, changes: Array) -> tuple[Array, Array]:
    """The intensities (E,) and the running cost, given the change in V on each edge."""
    m = counts / counts.sum()
    u = model.control_at_prices(t, m, model.graph.unlisted(counts.sum().astype(float) * changes))
    return intensities(model, t, counts, u), model.field(t, m, u).cost


def _slope(model: Model, lattice: Lattice) -> Slope:
    best_jumps = jax.vmap(partial(_best_jumps, model), in_axes=(None, 0, 0))
    arrays = jnp.asarray(lattice.counts, dtype=float), jnp.asarray(lattice.neighbours)

    @jax.jit
    def evaluate(t: Array, values: Array, counts: Array, neighbours: Array) -> tuple[Array, Array]:
        changes = values[neighbours] - values[:, None]
        flux, cost = best_jumps(t, counts, changes)
        closed = neighbours == jnp.arange(len(values), dtype=neighbours.dtype)[:, None]
        lost = closed & (flux > 0) & (model.graph.source != model.graph.target)[None]
        slopes = model.discount * values - cost - (flux * changes).sum(axis=1)
        return slopes, (lost | ~(flux >= 0)).any(axis=1)

    def slope(t: float, values: np.ndarray) -> np.ndarray:
        slopes, faulty = map(np.asarray, evaluate(t, values, *arrays))
        if faulty.any():
            row = faulty.argmax()
            changes = values[lattice.neighbours[row]] - values[row]
            _refuse_jumps(model, t, lattice.counts[row], changes)
        _require_finite(model, lattice, t, slopes)
        return slopes

    return slope


def _refuse_jumps(model: Model, t: float, counts: np.ndarray, changes: np.ndarray) -> None:
    flux, _ = _best_jumps(model, *map(jnp.asarray, (t, counts, changes)))
    require_rates(model, np.array([t]), counts[None], np.asarray(flux)[None])
    raise ProblemError(
        f"a rate is positive at {place(model, t, counts)}, but zero at every time and control "
        "tried in the search for the counts that can be reached. Write it as a step series."
    )


def _require_finite(model: Model, lattice: Lattice, t: float, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        counts = lattice.counts[np.isfinite(values).argmin()]
        raise ProblemError(
            f"the cost is not finite at {place(model, t, counts)}, which these agents can reach."
        )


def _scale(model: Model, t: float, slope: Slope, terminal: np.ndarray) -> float:
    """A rough size of V, in the problem's own units."""
    span = model.end - t
    times = t + span * (np.arange(8) + 0.5) / 8
    running = np.mean([np.median(np.abs(slope(s, 0 * terminal))) for s in times])
    return float(np.abs(terminal).mean() + running * span / (1 + abs(model.discount) * span)) or 1.0


def _sweep(
    slope: Slope,
    values: np.ndarray,
    begin: float,
    end: float,
    scale: float,
    tolerance: float,
    longest: float,
) -> np.ndarray:
    """Carry V back from `end` to `begin`."""
    before_jump = np.nextafter(end, begin)
    solver = RK45(
        lambda t, v: slope(np.float64(min(t, before_jump)), v),
        end,
        values,
        begin,
        max_step=longest,
        rtol=tolerance,
        atol=tolerance * scale,
    )
    while solver.status == "running":
        failure = solver.step()
        if failure:
            raise ProblemError(f"the N-agent equation stalled at t = {solver.t:.6g}: {failure}")
    return solver.y
