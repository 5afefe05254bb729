"""Rollouts of a game, and what is fitted along them: U, and its rate along the flow."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.losses import VALUE_WEIGHT, RolloutLoss
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.rollouts import LARGEST_ERROR, Front, Nodes, Restarts, Roller, Visit
from mfcp_compiler.equations import master
from mfcp_compiler.equations.rows import Row
from mfcp_compiler.model.candidates import choose

PRICE_WEIGHT = 100.0
"""Of the squared errors in the differences of U. They are the prices, so no slope need be exact."""
_NODES, _TOLERANCE = 48, 3e-4
"""Of the rollout that corrects an answer."""


class _Correction(NamedTuple):
    """Of U at a node, and the rate at which it grows back in time."""

    values: Array
    growth: Array


@dataclass(frozen=True)
class GameRoller(Roller):
    """In its nodes `costate` is U and `cost` is -dU/dt. `value` and `gap` are mean sizes."""

    def blank(self, last: Visit) -> _Correction:
        return _Correction(0 * last.m, 0 * last.m)

    def retreat(self, phi: ValueFunction, carry: tuple, visit: Visit) -> tuple[tuple, Nodes]:
        """By the trapezoidal rule with a predictor, implicit in each state's own rate."""
        model, (t, m, age, h, _, claimed, here) = self.model, visit
        later = choose(h > 0, carry[1], self.blank(visit))
        decay = h * (here.leaving + model.discount)
        most = LARGEST_ERROR * (jnp.abs(claimed) + self.scales.value)
        uneven = model.state_space.centred(later.growth, m)
        guess = (later.values + h * (later.growth - uneven * decay / (2 + decay))).clip(-most, most)
        now = master.read(model, phi.output, t, m, claimed + guess)
        pace = now.leaving + model.discount
        settled = later.values + h / 2 * (later.growth + now.residual + pace * guess)
        error = (settled / (1 + h * pace / 2)).clip(-most, most)
        change = pace * (guess - error)
        values, players = claimed + error, slice(model.players)
        size, gap = jnp.abs(values[players]).mean(), jnp.sqrt(jnp.mean(error[players] ** 2))
        parts = m, age, size, values, gap, now.drift, now.outlay + change, 1 + 0 * t
        nodes = Nodes._make([t, *(x.astype(phi.dtype) for x in parts), here.valid])
        return (visit, _Correction(error, now.residual + change)), nodes


def corrected_values(phi: ValueFunction, t: Array, m: Array) -> Array:
    """U at one point: the network's, plus its correction along a short rollout from there.

    Most of a network's error lies in the differences between states. An agent forgets those within
    a few jumps, so the rollout need not reach T.
    """
    network: Any = phi.network
    t = phi.clock(t)
    front = Front.at(t, m, 0 * t + _TOLERANCE)
    again = Restarts(t[None], m[None], front.tolerance[None], np.full(_NODES, np.inf))
    return GameRoller(network.model, network.scales, False)(phi, front, again)[1].costate[0]


class GameTargets(NamedTuple):
    """The weights make each error a relative error in U."""

    t: Any
    m: Any
    values: Any  # (d,), like all that follow but the last
    drift: Any
    outlay: Any
    price_weights: Any
    outlay_weights: Any
    level_weight: Any


@dataclass(frozen=True)
class GameLoss(RolloutLoss):
    """The level of U, which is its mean over the states, counts apart from its differences."""

    def no_targets(self, dtype: Any) -> GameTargets:
        each = [np.zeros((0, self.model.size), dtype)] * 6
        return GameTargets._make([np.zeros(0), *each, np.zeros(0, dtype)])

    def weigh(self, phi: ValueFunction, typical: Array, node: Nodes) -> GameTargets:
        least, most = typical.astype(node.m.dtype)
        sizes = jnp.minimum(jnp.abs(node.costate) + least, most)
        pace = jnp.abs(node.cost) + sizes / self.span(node.t).astype(sizes.dtype)
        level = self.level_weight(node.value + least, jnp.minimum(node.value + least, most))
        weights = self._of_players(1 / sizes), self._of_players(1 / pace), level
        return GameTargets(node.t, node.m, node.costate, node.drift, node.cost, *weights)

    def rows(self, phi: ValueFunction, batch: GameTargets, key: Array) -> list[Row]:
        """One row for each node: a random blend of its states."""
        signs = jax.random.normal(key, batch.m.shape) / self.model.players**0.5
        cut = len(batch.t) // 2
        a, b = (jax.tree.map(lambda x, k=k: x[k], batch) for k in (slice(cut), slice(cut, None)))
        weights = jnp.sqrt(a.outlay_weights * self.span(a.t)[:, None] * a.price_weights)
        level = (b.level_weight * signs[cut:, 0])[:, None]
        blend = (
            jax.vmap(self._apart)(signs[cut:] * b.price_weights) + level / self.model.players**0.5
        )
        return [
            master.outlay_row(a.t, a.m, a.drift, a.outlay, signs[:cut] * weights),
            master.values_row(b.t, b.m, b.values, blend),
        ]

    def squares(self, phi: ValueFunction, node: GameTargets) -> Array:
        values, change = jax.jvp(phi.output, (node.t, node.m), (jnp.ones_like(node.t), node.drift))
        errors, players = values - node.values, self.model.players
        return jnp.stack(
            [
                jnp.sum(((change + node.outlay) * node.outlay_weights) ** 2) / players,
                VALUE_WEIGHT * (errors[:players].mean() * node.level_weight) ** 2,
                PRICE_WEIGHT * jnp.sum((self._apart(errors) * node.price_weights) ** 2) / players,
            ]
        )

    def _of_players(self, x: Array) -> Array:
        return jnp.where(np.arange(self.model.size) < self.model.players, x, 0)

    def _apart(self, x: Array) -> Array:
        return x - x[: self.model.players].mean()
