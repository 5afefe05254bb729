"""Random paths of N agents, and what is fitted along them: the cost to come and the residual.

The cost to come is phi plus the integral of its residual, so neither the noise of a path nor the
error of its steps is more than a share of the residual. Many agents may then jump in one step, and
a path takes no more steps for a larger N.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from mfcp_compiler.agents.counts import nearest_laws
from mfcp_compiler.dgm.losses import VALUE_WEIGHT, RolloutLoss
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.rollouts import Front, Nodes, Restarts, Roller, Visit
from mfcp_compiler.equations import hjb, n_agent
from mfcp_compiler.model import Model
from mfcp_compiler.model.candidates import choose
from mfcp_compiler.model.signs import is_negative

_RARE = 2.0
"""Up to this mean, a number of jumps is drawn as Poisson's. Beyond it, it is a rounded normal."""
_TERMS = 9


class Readings(NamedTuple):
    residual: Array
    rate: Array
    """Of all jumps, per head."""
    terms: Array


@dataclass(frozen=True)
class AgentRoller(Roller):
    """A node's `costate` is a drawn jump, `resolved` the rate of all, and `cost` the residual."""

    agents: int = 1
    chance: float = 0.25
    """The most that an agent has of jumping within one step."""

    @property
    def passes(self) -> int:
        return 2 * n_agent.passes(self.model)

    def prepared(self, rng: Generator, front: Front, restarts: Restarts) -> tuple[Front, Restarts]:
        laws = nearest_laws(self.model, self.agents, restarts.m.reshape(-1, self.model.size))
        luck = rng.integers(2**32, size=restarts.cut.shape)
        front = front._replace(m=nearest_laws(self.model, self.agents, np.asarray(front.m)))
        return front, restarts._replace(m=laws.reshape(restarts.m.shape), luck=luck)

    def advance(
        self, phi: Any, front: Front, luck: Array, of_mean_field: Any = None
    ) -> tuple[Visit, Front]:
        """A visit's `prices` are its drawn jump. For a control, its response holds `Readings`."""
        model, (t, m), keys = self.model, front[:2], jax.random.split(jax.random.key(luck), 3)
        z = phi.prices(t, m)
        u = model.control_at_prices(t, m, z)
        if of_mean_field is not None:
            u = jnp.where(of_mean_field, phi.mean_field.control(t, m), u)
        now = n_agent.jumps(model, self.agents, phi.precise, t, m, z, u, keys[0])
        leaving = jnp.zeros_like(m).at[model.graph.source].add(now.flux) / (m + 1e-300)
        valid = jnp.isfinite(now.residual) & ~is_negative(model, now.flux.min(initial=0))
        kept: Any = Readings(now.residual, now.flux.sum(), now.terms)
        here = hjb.Response(kept, now.drift, now.terms.sum(), leaving / self.chance, valid)
        later, _ = self.next_time(front._replace(tolerance=front.tolerance + 1 / self.agents), here)
        h, (later, after) = later - t, self.stepped(t, m, later, now, keys[1:])
        step = jnp.where((later < self.reach) & jnp.isfinite(now.residual), later - t, 0)
        move = n_agent.move_along(model, now.edge)
        visit = Visit(t, m, front.age, step, phi.precise(t, m).astype(float), move, here)
        speed = jnp.abs(after - m).sum() / (h + 1e-300) + jnp.abs(now.drift).sum()
        return visit, Front(later, after, front.tolerance, front.age + 1, h, now.drift, speed)

    def stepped(
        self, t: Array, m: Array, later: Array, now: n_agent.Jumps, keys: Array
    ) -> tuple[Array, Array]:
        """The time and the law after a step that ends no later than `later`."""
        means = (later - t) * self.agents * jnp.maximum(now.flux, 0)
        return later, _leapt(self.model, self.agents, m, means, keys)

    def blank(self, last: Visit) -> Array:
        return 0 * last.t

    def retreat(self, phi: Any, carry: tuple, visit: Visit) -> tuple[tuple, Nodes]:
        (t, m, age, h, value, move, here), (residual, rate, _) = visit, visit.response.control
        after, later = choose(h > 0, carry, jax.tree.map(jnp.zeros_like, carry))
        gap = self.model.fading(h) * (later + h / 2 * after.response.control[0]) + h / 2 * residual
        parts = m, age, value + gap, move, gap, here.drift, residual, rate
        return (visit, gap), Nodes._make([t, *(x.astype(phi.dtype) for x in parts), here.valid])


def _leapt(model: Model, agents: int, m: Array, means: Array, keys: Array) -> Array:
    """The law after about so many jumps on each edge. No state loses more than it has."""
    orders = np.arange(_TERMS, dtype=float)[:, None]
    chances = jnp.exp(-means)[None] * jnp.cumprod(
        jnp.where(orders > 0, means[None] / orders.clip(1), 1), 0
    )
    rare = (
        (jnp.cumsum(chances, 0) < jax.random.uniform(keys[0], means.shape)[None])
        .astype(float)
        .sum(0)
    )
    many = jnp.round(means + jnp.sqrt(means) * jax.random.normal(keys[1], means.shape)).clip(0)
    order = np.argsort(model.graph.source, kind="stable")
    source, target = model.graph.source[order], model.graph.target[order]
    drawn, counts = jnp.where(means < _RARE, rare, many)[order], jnp.round(agents * m)
    before = jnp.cumsum(drawn) - drawn
    taken = jnp.clip(counts[source] - before + before[source.searchsorted(source)], 0, drawn)
    return counts.at[source].add(-taken).at[target].add(taken) / agents


class AgentTargets(NamedTuple):
    """For the correction alone. The weights make each error a relative error in V."""

    t: Any
    m: Any
    move: Any  # (d,)
    drift: Any  # (d,)
    rate: Any
    offset: Any
    value: Any
    value_weight: Any
    residual_weight: Any


@dataclass(frozen=True)
class AgentLoss(RolloutLoss):
    """A node's residual is exact for the weights that drew it. A drawn jump tells how it moves."""

    shares = (0.4, 1)

    def no_targets(self, dtype: Any) -> AgentTargets:
        each, one = np.zeros((0, self.model.size), dtype), np.zeros(0, dtype)
        return AgentTargets._make([np.zeros(0), *[each] * 3, *[one] * 5])

    def steepest(self, node: Nodes) -> Array:
        return jnp.abs(node.value)

    def weigh(self, phi: ValueFunction, typical: Array, node: Nodes) -> AgentTargets:
        size = jnp.abs(node.value) + typical[0].astype(node.m.dtype)
        pace = 1 / self.span(node.t).astype(size.dtype) + jnp.abs(node.drift).sum() / 2
        weights = self.level_weight(size, 0 * size), 1 / (size * pace)
        blank = AgentTargets(
            node.t, node.m, node.costate, node.drift, node.resolved, 0, 0, *weights
        )
        change, value = self._read(phi, blank)
        return blank._replace(offset=node.cost - change, value=value + node.gap)

    def squares(self, phi: ValueFunction, node: AgentTargets) -> Array:
        change, value = self._read(phi, node)
        residual, error = (change + node.offset) * node.residual_weight, value - node.value
        return jnp.stack([residual**2, VALUE_WEIGHT * (error * node.value_weight) ** 2])

    def _read(self, phi: Any, node: AgentTargets) -> tuple[Array, Array]:
        """The correction's part of the residual, and its value."""
        agents, direction = phi.network.agents, node.drift - node.rate * node.move
        value, change = jax.jvp(
            phi.correction, (node.t, node.m), (jnp.ones_like(node.t), direction)
        )
        there = phi.correction(node.t, jnp.maximum(node.m + node.move / agents, 0))
        return change - self.model.discount * value + agents * node.rate * (there - value), value
