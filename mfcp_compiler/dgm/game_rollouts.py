"""Rollouts of a game, and what is fitted along them: U, and its rate along the flow."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.losses import RolloutLoss
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.rollouts import LARGEST_ERROR, Nodes, Roller, Visit
from mfcp_compiler.equations import master
from mfcp_compiler.equations.rows import Row
from mfcp_compiler.model.candidates import choose

NEWTON = float(os.environ.get("NEWTON", 1))
VW = float(os.environ.get("VW", 100))
VR = float(os.environ.get("VR", 0.5))


class _Correction(NamedTuple):
    """Of U at a node, and the rate at which it grows back in time."""

    values: Array
    growth: Array


@dataclass(frozen=True)
class GameRoller(Roller):
    """In its nodes `costate` is U, `cost` is -dU/dt, and `value` and `gap` are sizes over states."""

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


class GameTargets(NamedTuple):
    """All but t are (d,). The weights make each error a relative error in U."""

    t: Any
    m: Any
    values: Any
    drift: Any
    outlay: Any
    value_weights: Any
    outlay_weights: Any


@dataclass(frozen=True)
class GameLoss(RolloutLoss):
    shares = (0.4, 1)

    def no_targets(self, dtype: Any) -> GameTargets:
        return GameTargets(np.zeros(0), *[np.zeros((0, self.model.size), dtype)] * 6)

    def weigh(self, typical: Array, node: Nodes) -> GameTargets:
        least, most = typical.astype(node.m.dtype)
        size = jnp.minimum(jnp.abs(node.costate) + least, most)
        pace = jnp.abs(node.cost) + size / self.span(node.t).astype(size.dtype)
        return GameTargets(node.t, node.m, node.costate, node.drift, node.cost, 1 / size, 1 / pace)

    def rows(self, phi: ValueFunction, batch: GameTargets, key: Array) -> list[Row]:
        """One row for each node: a random blend of its states."""
        signs = jax.random.normal(key, batch.m.shape)
        signs /= jnp.linalg.norm(signs[:, : self.model.players], axis=1, keepdims=True)
        cut = len(batch.t) - int(VR * len(batch.t))
        a, b = (jax.tree.map(lambda x, k=k: x[k], batch) for k in (slice(cut), slice(cut, None)))
        weights = jnp.sqrt(a.outlay_weights * self.span(a.t)[:, None] * a.value_weights)
        return [
            master.outlay_row(a.t, a.m, a.drift, a.outlay, signs[:cut] * weights),
            master.values_row(b.t, b.m, b.values, signs[cut:] * b.value_weights),
        ]

    def squares(self, phi: ValueFunction, node: GameTargets) -> Array:
        direction = jnp.ones_like(node.t), node.drift
        values, change = jax.jvp(phi.output, (node.t, node.m), direction)
        errors = (
            (change + node.outlay) * node.outlay_weights,
            (values - node.values) * node.value_weights,
        )
        return jnp.mean(jnp.stack(errors) ** 2, axis=1) * np.array([1, VW], values.dtype)
