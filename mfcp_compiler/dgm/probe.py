"""The model at single points, before any network exists, and the refusal of unfit points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import map_points
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.signs import bad_rate, is_negative

POINTS = 32
"""Points per call: one shape, so one compilation."""


class Points(NamedTuple):
    t: np.ndarray
    m: np.ndarray
    p: np.ndarray


class Reading(NamedTuple):
    """One entry per point."""

    hamiltonian: np.ndarray
    running: np.ndarray
    terminal: np.ndarray
    speed: np.ndarray  # the mass that moves per unit of time
    slope: np.ndarray  # (n, d), of the guess at V
    inflow: np.ndarray  # (n, d), with every control inside its bounds
    lowest_rate: np.ndarray  # with the controls inside or at their bounds
    lowest_edge: np.ndarray
    highest_rate: np.ndarray


class Probe:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._read = jax.jit(lambda *points: map_points(model, self._read_one, *points))

    def read(
        self, t: np.ndarray, m: np.ndarray, p: np.ndarray | float = 0.0, ahead: float = 0.0
    ) -> Reading:
        """The model at prices p. With `ahead`, those of the guess V = G + ahead * F are added."""
        n = len(t)
        points = (t, m, np.broadcast_to(p, m.shape), np.full(n, ahead))
        return Reading(*in_batches(self._read, POINTS, *points))

    def alike(self, one: Points, other: Points) -> bool:
        """Whether H and G are the same at both sets of points."""
        a, b = self.read(*one), self.read(*other)
        return all(
            np.allclose(
                x, y, rtol=1e-8, atol=1e-10 * np.median(np.abs(np.nan_to_num(x))), equal_nan=True
            )
            for x, y in ((a.hamiltonian, b.hamiltonian), (a.terminal, b.terminal))
        )

    def refuse_unfit(self, t: np.ndarray, m: np.ndarray, slack: float = 1e-9) -> None:
        """Raise where a cost has no finite value or limit, or a rate is below -slack * highest."""
        model, here = self.model, self.read(t, m)
        for k in np.flatnonzero(
            np.isnan(here.lowest_rate)
            | is_negative(model, here.lowest_rate, here.highest_rate, slack)
        ):
            raise bad_rate(model, here.lowest_edge[k], here.lowest_rate[k], self._point(t[k], m[k]))
        for name, cost in (("running", here.hamiltonian), ("terminal", here.terminal)):
            for k in np.flatnonzero(~np.isfinite(cost)):
                raise ProblemError(
                    f"the {name} cost has no finite value at {self._point(t[k], m[k])}. "
                    "Change the formula, or keep the starts away from there with `domain`."
                )

    def _point(self, t: float, m: np.ndarray) -> str:
        held = np.flatnonzero(m) if len(m) > 12 else np.arange(len(m))
        masses = ", ".join(f"{self.model.states[i]}={m[i]:.6g}" for i in held[:12])
        return f"t = {t:.6g}, m = ({masses}{', ...' if len(held) > 12 else ''})"

    def _read_one(self, t: Array, m: Array, p: Array, ahead: Array) -> tuple[Array, ...]:
        model, graph = self.model, self.model.graph
        lower, upper = model.lower + 0 * t, model.upper + 0 * t  # or XLA folds them, slowly
        inside = jnp.where(
            jnp.isfinite(upper - lower), 0.63 * lower + 0.37 * upper, jnp.clip(0.37, lower, upper)
        )
        slope = jax.grad(lambda m: model.terminal_cost(m) + ahead * model.field(t, m, inside).cost)(
            m
        )
        p = p + jnp.where(jnp.isfinite(slope) & (ahead > 0), slope, 0)
        u = model.optimal_control(t, m, p)
        drift, running = model.field(t, m, u).drift, model.field(t, m, u).cost
        rates, *at_bounds = (
            model.field(t, m, jnp.where(jnp.isfinite(u), u, inside)).rates
            for u in (inside, lower, upper)
        )
        lowest = jnp.append(graph.listed(jnp.minimum(jnp.fmin(*at_bounds), rates)), 0)
        return (
            model.hamiltonian(t, m, p) if model.floor else -drift @ p - running,  # sees a pole
            running,
            model.limit(lambda m: m @ model.terminal_costs(m), m),
            jnp.abs(drift).sum() / 2,
            slope,
            graph.drift(m, rates) + m * graph.outgoing(rates),
            lowest.min(),
            lowest.argmin(),
            jnp.abs(rates).max(initial=0),
        )
