"""The refusal of a model that is invalid at a point: a cost with no value, or an unfit rate."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import map_points
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.signs import bad_rate, is_infinite, is_negative

POINTS = 32
"""Points per call: one shape, so one compilation."""


class Reading(NamedTuple):
    """One entry per point."""

    hamiltonian: np.ndarray
    running: np.ndarray
    terminal: np.ndarray
    speed: np.ndarray  # the mass that moves per unit of time
    lowest_rate: np.ndarray  # with the controls inside or at their bounds
    lowest_edge: np.ndarray
    highest_rate: np.ndarray
    highest_edge: np.ndarray


class Inspector:
    """Reads the model at points, with no network."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._read = jax.jit(lambda *points: map_points(model, self._read_one, *points))

    def read(self, t: np.ndarray, m: np.ndarray, ahead: float = 0.0) -> Reading:
        """At no prices or, with `ahead`, at those of the guess V = G + ahead * F."""
        return in_batches(self._read, POINTS, t, m, np.full(len(t), ahead))

    def refuse_invalid(self, t: np.ndarray, m: np.ndarray, slack: float = 1e-9) -> None:
        """Raise where a cost has no finite value or limit, or a rate is below -slack * highest."""
        model, here = self.model, self.read(t, m)
        negative = is_negative(model, here.lowest_rate, here.highest_rate, slack)
        for k in np.flatnonzero(negative | np.isnan(here.lowest_rate)):
            raise bad_rate(
                model, here.lowest_edge[k], here.lowest_rate[k], model.describe(t[k], m[k])
            )
        for k in np.flatnonzero(is_infinite(model, here.highest_rate)):
            raise bad_rate(model, here.highest_edge[k], np.inf, model.describe(t[k], m[k]))
        for name, cost in (("running", here.hamiltonian), ("terminal", here.terminal)):
            for k in np.flatnonzero(~np.isfinite(cost)):
                raise ProblemError(
                    f"the {name} cost has no finite value at {model.describe(t[k], m[k])}. "
                    "Change the formula, or keep the starts away from there with `domain`."
                )

    def _read_one(self, t: Array, m: Array, ahead: Array) -> Reading:
        model = self.model
        inside, *corners = (model.control_set.sample(x) + 0 * t for x in (0.37, 0, 1))
        slope = jax.grad(lambda m: model.terminal_cost(m) + ahead * model.field(t, m, inside).cost)(
            m
        )
        p = jnp.where(jnp.isfinite(slope) & (ahead > 0), slope, 0)
        field = model.field(t, m, model.optimal_control(t, m, p))
        rates, *at_corners = (model.field(t, m, u).rates for u in (inside, *corners))
        lowest = jnp.append(model.graph.listed(jnp.minimum(jnp.fmin(*at_corners), rates)), 0.0)
        readings: Any = (
            model.hamiltonian(t, m, p) if model.floor else -field.drift @ p - field.cost,  # a pole
            field.cost,
            model.limit(lambda m: m @ model.terminal_costs(m), m),
            jnp.abs(field.drift).sum() / 2,
            lowest.min(),
            lowest.argmin(),
            jnp.abs(rates).max(initial=0),
            jnp.append(model.graph.listed(rates), 0.0).argmax(),
        )
        return Reading(*readings)
