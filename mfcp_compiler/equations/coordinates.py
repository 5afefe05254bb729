"""Where the parts of a problem's point stand in the law of its closed embedding.

Each open block of states gains a reservoir. Then come pairs of states: one for each budget, with
what is left and what is spent, one for each dial, and one for each varied parameter. A point of the
problem itself is its masses, then what is left of each budget, and then the dials.
"""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.equations.dials import Dials
from mfcp_compiler.equations.excess import excess_of
from mfcp_compiler.equations.extent import Extent
from mfcp_compiler.equations.safeguard import Safeguard
from mfcp_compiler.equations.varied import Varied
from mfcp_compiler.model import Model

DRY = 0.02
"""The share of a reservoir below which inflows fail, and the flow is not the problem's."""
_TOP = 0.97
"""The setting above which a dial also guards its budget."""


class Coordinates:
    def __init__(self, model: Model, extent: Extent, varied: Varied | None = None) -> None:
        self.varied, self.centre = varied, varied.centre if varied else np.zeros(0)
        model = varied.models.at(varied.centre) if varied else model
        self.model, self.extent, self.guard = model, extent, Safeguard(model, extent)
        space, d, budgets = model.state_space, model.size, model.constraints.rows("budget")
        self.blocks = np.flatnonzero(space.is_open)
        self.targets = model.constraints.rows("target")
        equal = model.constraints.equal[extent.aimed]
        self.dials = Dials(np.array(extent.stakes), np.array(extent.bends), equal)
        self.aimed = np.flatnonzero(np.isin(budgets, extent.aimed))
        """Among the budgets. Theirs are the first dials."""
        first, pairs = d + len(self.blocks), len(budgets) + len(self.dials) + len(self.centre)
        self.size = first + 2 * pairs
        capacity = np.array(extent.capacity)
        weights = (np.bincount(space.component) + space.is_open) * (capacity > 0)
        weights = weights if model.is_open else capacity
        self.purse = 2 / self.size
        """The mass of each pair of states."""
        self.shares = weights / weights.sum() * (1 - self.purse * pairs)
        units = np.divide(capacity, self.shares, np.ones(len(capacity)), where=capacity > 0)
        self.units = units[space.component]
        """Heads for each unit of mass, (d,)."""
        self.overdraft = model.allowances * (
            np.isin(budgets, extent.aimed) | ~np.isin(budgets, extent.stoppable)
        )
        self.budget_units = (model.allowances + self.overdraft) / self.purse
        self.members = (self.blocks[:, None] == space.component[None]).astype(float)
        self.purses = slice(first, first + len(budgets))
        self.knobs = slice(self.purses.stop, self.purses.stop + len(self.dials))
        self.settings = slice(self.knobs.stop, first + pairs)

    @property
    def is_followed(self) -> bool:
        """Whether V is told as what the feedback pays. The network's is poor near a bound."""
        return bool(len(self.model.constraints.rows("cap", "budget", "target")))

    def embedded(self, point: Any, values: Any = None) -> Any:
        """One point, or in NumPy many. What it does not hold is as at `initial`.

        `values` are those of the varied parameters.
        """
        xp, d = jnp if isinstance(point, Array) else np, self.model.size
        whole = self.model.allowances
        usual = np.append(whole, self.dials.setting(np.array(self.extent.multipliers)))
        missing = np.tile(usual[point.shape[-1] - d :], (*point.shape[:-1], 1))
        left, dials = xp.split(xp.concatenate([point[..., d:], missing], -1), [len(whole)], -1)
        x, left = point[..., :d] / self.units, (left + self.overdraft) / self.budget_units
        reservoirs = self.shares[self.blocks] - x @ self.members.T
        values = self.centre if values is None else values
        shares = self.varied.shares(values) if self.varied else values
        shares = xp.broadcast_to(shares, (*left.shape[:-1], len(self.centre)))
        pairs = xp.concatenate([left, self.purse * dials, self.purse * shares], axis=-1)
        return xp.concatenate([x, reservoirs, pairs, self.purse - pairs], axis=-1)

    def split(self, x: Any) -> tuple[Any, Any]:
        """The masses and what is left of each budget, at one point or in NumPy at many."""
        m, left = x[..., : self.model.size], x[..., self.purses]
        return m * self.units, left * self.budget_units - self.overdraft

    def dials_of(self, x: Any) -> Any:
        return x[..., self.knobs] / self.purse

    def values_of(self, x: Any) -> Any:
        shares = x[..., self.settings] / self.purse
        return self.varied.values(shares) if self.varied else shares

    def with_shares(self, x: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The same laws (n, size), with the varied parameters at these shares. NaN keeps one."""
        x, first = x.copy(), np.arange(self.size)[self.settings]
        x[:, first] = np.where(np.isnan(shares), x[:, first], self.purse * shares)
        x[:, first + self.settings.stop - self.purses.start] = self.purse - x[:, first]
        return x

    def model_at(self, x: Any) -> Model:
        """The problem at the parameters of one law."""
        if not self.varied:
            return self.model
        if isinstance(x, Array):
            return self.varied.models.traced(self.values_of(x), self.model)
        return self.varied.models.at(self.values_of(x).clip(self.varied.low, self.varied.high))

    def guard_at(self, x: Array) -> Safeguard:
        return Safeguard(self.model_at(x), self.extent) if self.varied else self.guard

    def initial_at(self, values: np.ndarray) -> np.ndarray:
        model = self.varied.models.at(values) if self.varied else self.model
        return self.embedded(np.asarray(model.initial, float), values)

    def turned(self, x: Any, dials: Any) -> Any:
        """The same law, with its dials set so."""
        xp = jnp if isinstance(x, Array) else np
        pairs = xp.concatenate([x[self.purses], self.purse * dials, x[self.settings]])
        return xp.concatenate([x[: self.purses.start], pairs, self.purse - pairs])

    def unit(self, x: Any) -> Any:
        """Of the closed problem's costs, in the problem's own."""
        return self.dials.unit(self.dials_of(x)) if len(self.dials) else 1.0

    def misses(self, x: Array) -> Array:
        """For each dial, the excess of its constraint as a share of its size."""
        model, (m, left) = self.model_at(x), self.split(x)
        overdrawn = self._orientation * (-left / model.allowances)[self.aimed]
        return jnp.append(overdrawn, excess_of(model, self.targets, model.end, m))

    def tolls(self, t: Array | float, x: Array) -> Array:
        """What each budget's spending costs as it is spent, in the problem's own unit.

        That is the slope of its dial's cost deep in overdraft. So the terminal cost is flat there,
        and a purse may run dry.
        """
        model, dials, count = self.model, self.dials_of(x), len(self.aimed)
        slopes = self._orientation * self.dials.multipliers(dials)[:count]
        slopes = (slopes + self.dials.swings(dials)[:count]) * model.fading(model.end - t)
        return jnp.zeros(len(model.allowances)).at[self.aimed].set(slopes) / model.allowances

    def own_value(self, t: Array, x: Array, value: Array) -> Array:
        return self.unit(x) * value - self.tolls(t, x) @ self.split(x)[1]

    @cached_property
    def _orientation(self) -> np.ndarray:
        return self.model.constraints.orientation[self.extent.aimed[: len(self.aimed)]]

    def guarded(self, x: Array) -> tuple[Array, Array]:
        """As `split`. An aimed budget is guarded only at the top of its dial."""
        (m, left), is_low = self.split(x), self.dials_of(x)[: len(self.aimed)] < _TOP
        return m, left.at[self.aimed].add(
            jnp.where(is_low, 1e6, 0) * self.model.allowances[self.aimed]
        )

    def runs_dry(self, x: np.ndarray) -> bool:
        reservoirs = x[:, self.model.size : self.purses.start]
        return bool(np.any(reservoirs < DRY * self.shares[self.blocks][None]))

    def padded(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, ((0, 0), (0, self.size - self.model.size)))
