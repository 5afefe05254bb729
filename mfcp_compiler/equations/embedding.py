"""An open or constrained problem as a closed one on a simplex, which is all that the engine knows.

Inflows leave a reservoir and outflows enter it. A budget is spent along an edge, so its multiplier
is that edge's price.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.equations.coordinates import DRY, Coordinates
from mfcp_compiler.equations.embedded_space import EmbeddedSpace
from mfcp_compiler.equations.extent import extent_of
from mfcp_compiler.equations.varied import Varied
from mfcp_compiler.model import Model, SparseGraph
from mfcp_compiler.model.constraints import Constraints
from mfcp_compiler.model.state_space import StateSpace
from mfcp_compiler.model.variation import corners

PENALTY = "penalty for breaking a constraint"
_FLOOR = 1e-60


class Embedding(Coordinates):
    @cached_property
    def closed(self) -> Model:
        model, guard = self.model, self.guard
        names = [
            *model.constraints.budgets,
            *(model.constraints.labels[k] for k in self.extent.aimed),
            *(self.varied.names if self.varied else ()),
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
            lower=self._box[0],
            upper=self._box[1],
            initial=self.initial_at(self.centre),
            rates=self._rates,
            running_costs=self._running_costs,
            terminal_costs=self._terminal_costs,
            maximiser=self._maximiser,
            idle=lambda t, x: self.model_at(x).idle(t, self.split(x)[0]),
            domain=self._domain,
            may_be_infinite=model.may_be_infinite,
            floor=_FLOOR,
            kinks=lambda: self.padded(model.kink_planes),
            constraints=Constraints(*(tuple([x] * rows) for x in ("", "", "resource", "<="))),
            constraint_sides=self._limits,
        )

    @cached_property
    def _box(self) -> tuple[np.ndarray, np.ndarray]:
        """It holds the controls' bounds at any parameters."""
        if not (varied := self.varied):
            return self.model.lower, self.model.upper
        inner = varied.values(np.random.default_rng(0).random((16, len(self.centre))))
        models = [self.model, *map(varied.models.at, [*corners(varied.low, varied.high), *inner])]
        return np.min([x.lower for x in models], 0), np.max([x.upper for x in models], 0)

    @cached_property
    def moves_bounds(self) -> bool:
        return not np.array_equal(self._box, (self.model.lower, self.model.upper))

    def _limits(self, t: Array, x: Array, u: Array) -> tuple[Array, Array]:
        return (y := self.guard_at(x).limits(t, *self.guarded(x), u)), 0 * y

    @cached_property
    def _graph(self) -> Any:
        graph, d = self.model.graph, self.model.size
        if self.size == d:
            return graph
        inner = np.minimum(graph.source, graph.target)
        reservoir = d + np.searchsorted(self.blocks, self.model.state_space.component[inner])
        source, target = (np.where(x == d, reservoir, x) for x in (graph.source, graph.target))
        purses = np.arange(self.purses.start, self.settings.stop)
        return SparseGraph(
            self.size, np.append(source, purses), np.append(target, purses + len(purses))
        )

    @cached_property
    def _edge_units(self) -> np.ndarray:
        return self.units[np.minimum(self.model.graph.source, self.model.graph.target)]

    def _rates(self, t: Array, x: Array, u: Array) -> Array:
        model, m = self.model_at(x), self.split(x)[0]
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
        frozen = jnp.zeros(self.settings.stop - self.knobs.start, x.dtype)
        return jnp.hstack([rates, spending / jnp.maximum(x[self.purses], least), frozen])

    def _running_costs(self, t: Array, x: Array, u: Array) -> dict[str, Array]:
        model, m = self.model_at(x), self.split(x)[0]
        costs = {k: self._per_mass(cost) for k, cost in model.running_costs(t, m, u).items()}
        if len(self.guard.caps) or len(self.aimed):
            spending = model.sides(t, m, u)[0][model.constraints.rows("budget")]
            more = self.guard_at(x).running_penalty(t, m, u) + self.tolls(t, x) @ spending
            costs[PENALTY] = jnp.full_like(x, more)
        return {name: cost / self.unit(x) for name, cost in costs.items()}

    def _terminal_costs(self, x: Array) -> Array:
        m, left = self.split(x)
        more = self.dials.cost(self.dials_of(x), self.misses(x))
        more += self.tolls(self.model.end, x) @ left
        return (self._per_mass(self.model_at(x).terminal_costs(m)) + more) / self.unit(x)

    def _maximiser(self, t: Array, x: Array, z: Array) -> Array:
        graph, prices = self.model.graph, z.ravel()[:0]
        if self.size > self.model.size:
            ends = len(graph.source) + np.array([0, len(self.budget_units)])
            z, prices, _ = jnp.split(z * self.unit(x), ends)
            z, prices = graph.unlisted(z / self._edge_units), prices / self.budget_units
        u = self.guard_at(x).kept(t, *self.guarded(x), z, prices + self.tolls(t, x))
        return u.clip(*self._box) if self.moves_bounds else u

    def _domain(self, x: Array) -> Array:
        (m, left), extent = self.split(x), self.extent
        totals = self.members @ m
        nearest = totals.clip(*(np.take(x, self.blocks) for x in (extent.lowest, extent.highest)))
        inside = jnp.abs(totals - nearest) <= 1e-9 * totals
        stated = domain(m) if (domain := self.model_at(x).domain) else True
        return inside.all() & (left >= 0).all() & self.guard_at(x).may_start(m) & stated

    def _per_mass(self, costs: Array) -> Array:
        return jnp.pad(costs * self.units, (0, self.size - self.model.size))


def embedding_of(model: Model, varied: Varied | None = None) -> Embedding | None:
    """None for a closed problem with fixed parameters and no constraints but resources."""
    if varied:
        ends = corners(varied.low, varied.high)[: 8 * model.is_open]
        models = [varied.models.at(x) for x in (varied.centre, *ends)]
        return Embedding(model, extent_of(*models), varied)
    if not (model.is_open or len(model.constraints.rows("cap", "budget", "target"))):
        return None
    return Embedding(model, extent_of(model))


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, kw_only=True)
class _Closed(Model):
    embedding: Embedding

    @property
    def players(self) -> int:
        return self.embedding.model.size

    @cached_property
    def state_space(self) -> StateSpace:
        space = EmbeddedSpace(self.graph, self.initial, self.domain)
        space.embedding = embedding = self.embedding
        slopes = embedding.guard.slopes() * embedding.units
        space.resolution = np.maximum(embedding.padded(slopes[None])[0], 1)
        space.resolution /= 1 - embedding.purse * len(embedding.centre)
        if len(embedding.guard.caps) or embedding.extent.lasting:  # else few lie near the bound
            space.redraws = 0
        return space

    @cached_property
    def growing_sets(self) -> np.ndarray:
        return self.embedding.padded(self.embedding.model.growing_sets)

    def leaving(self, t: Array, m: Array, u: Array, rates: Array) -> Array:
        nearing = self.embedding.guard_at(m).nearing(t, *self.embedding.guarded(m), u)
        return jnp.maximum(super().leaving(t, m, u, rates), nearing)

    def held_to_resources(self, t: Array, m: Array, u: Array) -> Array:
        """A control at a bound also moves with the parameters that the bound rests on."""
        embedding, u = self.embedding, super().held_to_resources(t, m, u)
        if embedding.varied and embedding.moves_bounds:
            for bound in embedding.varied.models.bounds(embedding.values_of(m)):
                fixed = jax.lax.stop_gradient(bound)
                u += jnp.where(jnp.abs(u - fixed) < 1e-9 * self.control_set.width, bound - fixed, 0)
        return u

    def describe(self, t: float, m: np.ndarray) -> str:
        law, left = self.embedding.split(np.asarray(m))
        budgets = zip(self.embedding.model.constraints.budgets, left, strict=True)
        more = {f"left[{k}]": x for k, x in budgets}
        if varied := self.embedding.varied:
            more |= zip(varied.names, self.embedding.values_of(np.asarray(m)), strict=True)
        return ", ".join(
            [self.embedding.model.describe(t, law), *(f"{k} = {x:.6g}" for k, x in more.items())]
        )
