"""An open or constrained problem as a closed one on a simplex, which is all that the engine knows.

Each open block of states gains a reservoir, which its inflows leave and its outflows enter. Each
budget gains two states, for what is left and what is spent. So a budget's multiplier is the price
of an edge. Each dial takes two states too. A point of the problem itself is its
masses, then what is left of each budget, and then the dials.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.equations.dials import Dials
from mfcp_compiler.equations.excess import excess_of
from mfcp_compiler.equations.extent import Extent, extent_of
from mfcp_compiler.equations.safeguard import Safeguard
from mfcp_compiler.model import Model, SparseGraph
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.constraints import Constraints
from mfcp_compiler.model.state_space import KINDS, StateSpace

PENALTY = "penalty for breaking a constraint"
DRY = 0.02
"""The share of a reservoir below which inflows fail, and the flow is not the problem's."""
_TOP = 0.97
"""The setting above which a dial also guards its budget."""
_FLOOR = 1e-60
_VIABLE, _POOL = 0.9, 1023
"""The share of the starts from which the caps can be kept, and the laws they are blended from."""


class Embedding:
    def __init__(self, model: Model, extent: Extent) -> None:
        self.model, self.extent, self.guard = model, extent, Safeguard(model, extent)
        space, d, budgets = model.state_space, model.size, model.constraints.rows("budget")
        self.blocks = np.flatnonzero(space.is_open)
        self.targets = model.constraints.rows("target")
        equal = model.constraints.equal[extent.aimed]
        self.dials = Dials(np.array(extent.stakes), np.array(extent.bends), equal)
        self.aimed = np.flatnonzero(np.isin(budgets, extent.aimed))
        """Among the budgets. Theirs are the first dials."""
        first, pairs = d + len(self.blocks), len(budgets) + len(self.dials)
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
        self.knobs = slice(self.purses.stop, first + pairs)

    @property
    def is_followed(self) -> bool:
        """Whether V is told as what the feedback pays. The network's is poor near a bound."""
        return bool(len(self.model.constraints.rows("cap", "budget", "target")))

    def embedded(self, point: Any) -> Any:
        """One point, or in NumPy many. What it does not hold is as at `initial`."""
        xp, d = jnp if isinstance(point, Array) else np, self.model.size
        whole = self.model.allowances
        usual = np.append(whole, self.dials.setting(np.array(self.extent.multipliers)))
        missing = np.tile(usual[point.shape[-1] - d :], (*point.shape[:-1], 1))
        left, dials = xp.split(xp.concatenate([point[..., d:], missing], -1), [len(whole)], -1)
        x, left = point[..., :d] / self.units, (left + self.overdraft) / self.budget_units
        reservoirs = self.shares[self.blocks] - x @ self.members.T
        pairs = xp.concatenate([left, self.purse * dials], axis=-1)
        return xp.concatenate([x, reservoirs, pairs, self.purse - pairs], axis=-1)

    def split(self, x: Any) -> tuple[Any, Any]:
        """The masses and what is left of each budget, at one point or in NumPy at many."""
        m, left = x[..., : self.model.size], x[..., self.purses]
        return m * self.units, left * self.budget_units - self.overdraft

    def dials_of(self, x: Any) -> Any:
        return x[..., self.knobs] / self.purse

    def turned(self, x: Any, dials: Any) -> Any:
        """The same law, with its dials set so."""
        xp = jnp if isinstance(x, Array) else np
        pairs = xp.concatenate([x[self.purses], self.purse * dials])
        return xp.concatenate([x[: self.purses.start], pairs, self.purse - pairs])

    def unit(self, x: Any) -> Any:
        """Of the closed problem's costs, in the problem's own."""
        return self.dials.unit(self.dials_of(x)) if len(self.dials) else 1.0

    def misses(self, x: Array) -> Array:
        """For each dial, the excess of its constraint as a share of its size."""
        model, (m, left) = self.model, self.split(x)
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

    def _guarded(self, x: Array) -> tuple[Array, Array]:
        """As `split`. An aimed budget is guarded only at the top of its dial."""
        (m, left), is_low = self.split(x), self.dials_of(x)[: len(self.aimed)] < _TOP
        return m, left.at[self.aimed].add(
            jnp.where(is_low, 1e6, 0) * self.model.allowances[self.aimed]
        )

    def runs_dry(self, x: np.ndarray) -> bool:
        reservoirs = x[:, self.model.size : self.purses.start]
        return bool(np.any(reservoirs < DRY * self.shares[self.blocks][None]))

    @cached_property
    def closed(self) -> Model:
        model, guard = self.model, self.guard
        names = [
            *model.constraints.budgets,
            *(model.constraints.labels[k] for k in self.extent.aimed),
        ]
        extra = [f"outside {k}" for k in self.blocks]
        extra += [f"{side}[{name}]" for side in ("left", "spent") for name in names]
        rows = len(model.constraints.rows("resource")) + guard.count
        return _Closed(
            embedding=self,
            states=(*model.states, *extra),
            graph=self._graph,
            horizon=model.horizon,
            discount=model.discount,
            jumps=model.jumps,
            lower=model.lower,
            upper=model.upper,
            initial=self.embedded(np.asarray(model.initial, float)),
            rates=self._rates,
            running_costs=self._running_costs,
            terminal_costs=self._terminal_costs,
            maximiser=self._maximiser,
            idle=lambda t, x: model.idle(t, self.split(x)[0]),
            domain=self._domain,
            may_be_infinite=model.may_be_infinite,
            floor=_FLOOR,
            kinks=lambda: self.padded(model.kink_planes),
            constraints=Constraints(*(tuple([x] * rows) for x in ("", "", "resource", "<="))),
            constraint_sides=lambda t, x, u: (y := guard.limits(t, *self._guarded(x), u), 0 * y),
        )

    @cached_property
    def _graph(self) -> Any:
        graph, d = self.model.graph, self.model.size
        if self.size == d:
            return graph
        inner = np.minimum(graph.source, graph.target)
        reservoir = d + np.searchsorted(self.blocks, self.model.state_space.component[inner])
        source, target = (np.where(x == d, reservoir, x) for x in (graph.source, graph.target))
        purses = np.arange(self.purses.start, self.knobs.stop)
        return SparseGraph(
            self.size, np.append(source, purses), np.append(target, purses + len(purses))
        )

    @cached_property
    def _edge_units(self) -> np.ndarray:
        return self.units[np.minimum(self.model.graph.source, self.model.graph.target)]

    def _rates(self, t: Array, x: Array, u: Array) -> Array:
        model, m = self.model, self.split(x)[0]
        rates = model.rates(t, m, u)
        if self.size == model.size:
            return rates
        rates, inflows = model.graph.listed(rates), np.flatnonzero(model.graph.source == model.size)
        if len(inflows):
            reservoirs = self._graph.source[inflows]
            least = DRY * self.shares[self.blocks][reservoirs - model.size]
            heads = jnp.maximum(x[reservoirs], least) * self._edge_units[inflows]
            rates = rates.at[inflows].set(rates[inflows] / heads)
        spending = model.sides(t, m, u)[0][model.constraints.rows("budget")] / self.budget_units
        least = self.purse * np.where(self.overdraft > 0, DRY, 1e-12)
        return jnp.hstack([rates, spending / jnp.maximum(x[self.purses], least), 0 * x[self.knobs]])

    def _running_costs(self, t: Array, x: Array, u: Array) -> dict[str, Array]:
        m = self.split(x)[0]
        costs = {k: self._per_mass(cost) for k, cost in self.model.running_costs(t, m, u).items()}
        if len(self.guard.caps) or len(self.aimed):
            spending = self.model.sides(t, m, u)[0][self.model.constraints.rows("budget")]
            more = self.guard.running_penalty(t, m, u) + self.tolls(t, x) @ spending
            costs[PENALTY] = jnp.full_like(x, more)
        return {name: cost / self.unit(x) for name, cost in costs.items()}

    def _terminal_costs(self, x: Array) -> Array:
        m, left = self.split(x)
        more = self.dials.cost(self.dials_of(x), self.misses(x))
        more += self.tolls(self.model.end, x) @ left
        return (self._per_mass(self.model.terminal_costs(m)) + more) / self.unit(x)

    def _maximiser(self, t: Array, x: Array, z: Array) -> Array:
        graph, prices = self.model.graph, z.ravel()[:0]
        if self.size > self.model.size:
            ends = len(graph.source) + np.array([0, len(self.budget_units)])
            z, prices, _ = jnp.split(z * self.unit(x), ends)
            z, prices = graph.unlisted(z / self._edge_units), prices / self.budget_units
        return self.guard.kept(t, *self._guarded(x), z, prices + self.tolls(t, x))

    def _domain(self, x: Array) -> Array:
        (m, left), extent = self.split(x), self.extent
        totals = self.members @ m
        nearest = totals.clip(*(np.take(x, self.blocks) for x in (extent.lowest, extent.highest)))
        inside = jnp.abs(totals - nearest) <= 1e-9 * totals
        stated = self.model.domain(m) if self.model.domain else True
        return inside.all() & (left >= 0).all() & self.guard.may_start(m) & stated

    def _per_mass(self, costs: Array) -> Array:
        return jnp.pad(costs * self.units, (0, self.size - self.model.size))

    def padded(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, ((0, 0), (0, self.size - self.model.size)))


def embedding_of(model: Model) -> Embedding | None:
    """None for a closed problem with no constraints but resources, which is trained as it is."""
    if not (model.is_open or len(model.constraints.rows("cap", "budget", "target"))):
        return None
    return Embedding(model, extent_of(model))


class _Space(StateSpace):
    """Its draws fill each open block to a level within the extent, and overdraw no budget."""

    embedding: Embedding

    def draw(self, rng: np.random.Generator, n: int, kind: str) -> np.ndarray:
        """Where a cap is beyond saving from many laws, most draws come from the others."""
        m = super().draw(rng, n, kind)
        if (pool := self._viable.get(kind)) is None:
            return m
        one, other = pool[rng.integers(len(pool), size=(2, n))]
        fresh = one + rng.random((n, 1)) ** 4 * (other - one)
        return np.where(
            (rng.random(n) < _VIABLE)[:, None] & self.in_domain(fresh)[:, None], fresh, m
        )

    @cached_property
    def _viable(self) -> dict[str, np.ndarray]:
        embedding, rng = self.embedding, np.random.default_rng(0)
        if not len(embedding.guard.caps):
            return {}
        test = jax.jit(jax.vmap(lambda x: embedding.guard.is_viable(embedding.split(x)[0])))
        holds, draw = partial(in_batches, test, 256), super().draw
        if holds(draw(rng, 256, "uniform")).mean() > _VIABLE or not holds(self.initial[None])[0]:
            return {}
        return {kind: self.pulled_inside(rng, draw(rng, _POOL, kind), holds) for kind in KINDS}

    def _propose(self, rng: np.random.Generator, n: int, kind: str) -> np.ndarray:
        embedding, extent = self.embedding, self.embedding.extent
        space = embedding.model.state_space
        levels = rng.uniform(extent.lowest, extent.highest, (n, len(extent.lowest)))
        m = space._propose(rng, n, kind) * (levels / (space.masses[None] + 1e-300)).take(
            space.component, 1
        )
        allowed = embedding.model.allowances[None]
        left = allowed * rng.uniform(-0.1, 1.2, (n, allowed.size)).clip(0, 1)
        dials = rng.uniform(-0.05, 1.05, (n, len(embedding.dials))).clip(0, 1)
        return embedding.embedded(np.hstack([m, left, dials]))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Closed(Model):
    embedding: Embedding

    @cached_property
    def state_space(self) -> StateSpace:
        space = _Space(self.graph, self.initial, self.domain)
        space.embedding = embedding = self.embedding
        slopes = embedding.guard.slopes() * embedding.units
        space.resolution = np.maximum(embedding.padded(slopes[None])[0], 1)
        if len(embedding.guard.caps) or embedding.extent.lasting:  # else few lie near the bound
            space.redraws = 0
        return space

    @cached_property
    def growing_sets(self) -> np.ndarray:
        return self.embedding.padded(self.embedding.model.growing_sets)

    def leaving(self, t: Array, m: Array, u: Array, rates: Array) -> Array:
        nearing = self.embedding.guard.nearing(t, *self.embedding._guarded(m), u)
        return jnp.maximum(super().leaving(t, m, u, rates), nearing)

    def describe(self, t: float, m: np.ndarray) -> str:
        law, left = self.embedding.split(np.asarray(m))
        budgets = zip(self.embedding.model.constraints.budgets, left, strict=True)
        return self.embedding.model.describe(t, law) + "".join(
            f", left[{k}] = {x:.6g}" for k, x in budgets
        )
