"""What the optimisers minimise. Each loss comes as one number, and as rows for Gauss-Newton."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import map_points, split_points
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.rollouts import Nodes
from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.equations import hjb
from mfcp_compiler.equations.rows import Row
from mfcp_compiler.model import Model

VALUE_WEIGHT = 4.0
OUTLIER = 4.0
"""Errors past this many times the mean count by their size, not by its square."""
STEEP = 2.0
"""A costate past this many times V counts relatively."""
LEAST_MASS = 0.3
"""What an empty state's costate counts for, as a share of the even mass."""
REACH = 500
"""About how long a rollout is at most, times the fastest rate."""
TRACE = 0.1
"""The mass below which a growing set counts as a trace."""
TARGET_ROWS = 1 / 8
"""Of a Gauss-Newton batch, for values and again for costates."""

Parts = tuple[Array, Array]
"""The equation's part of the loss, and the targets'."""


class Targets(NamedTuple):
    """Nodes of rollouts, with weights that make each error a relative error in V."""

    t: Any
    m: Any
    value: Any
    costate: Any
    drift: Any
    cost: Any
    value_weight: Any
    residual_weight: Any
    costate_weights: Any  # (d,), of the squares


@dataclass(frozen=True)
class RolloutLoss:
    """The HJB residual, the cost to come and the costate, at nodes of rollouts."""

    model: Model
    scales: Scales
    sup: bool
    shares: ClassVar[tuple[float, ...]] = (0.4, 1, 1)
    """Of the residual, the value and the costate. Each is robust by itself."""

    def __call__(self, phi: ValueFunction, batch: Any) -> tuple[Array, Parts]:
        squares = split_points(jax.vmap(self.squares, (None, 0)))(phi, batch) + 1e-30
        means = squares.mean(axis=0)
        usual = jax.lax.stop_gradient(jnp.sqrt(squares).mean(axis=0, keepdims=True))
        robust = jnp.sqrt(squares + (OUTLIER * usual) ** 2) * np.array([self.shares], squares.dtype)
        total = squares.sum(axis=1).max() if self.sup else robust.mean()
        return total, (means[0], means[1:].sum())

    def no_targets(self, dtype: Any) -> Any:
        one, each = np.zeros(0, dtype), np.zeros((0, self.model.size), dtype)
        return Targets(np.zeros(0), each, one, each, each, one, one, one, each)

    def level_weight(self, whole: Array, size: Array) -> Array:
        """Of the cost to come, of which `size` is the part that is more than a level."""
        spanned = min(1, REACH / (self.scales.fastest * self.model.end))
        return jnp.maximum(size / whole, spanned**2) / whole

    def steepest(self, node: Nodes) -> Array:
        """The size of the prices."""
        return jnp.abs(self.model.state_space.centred(node.costate, node.m)).max()

    def span(self, t: Array) -> Array:
        """The longest that a residual acts for."""
        return 1 / (1 / (self.model.end - t + 1 / self.scales.fastest) + self.model.discount)

    def weigh(self, phi: ValueFunction, typical: Array, node: Nodes) -> Any:
        """Below the first size in `typical`, errors count absolutely.

        Above the second a costate's do, and the cost to come fades if rollouts span little of T.

        A residual acts for the time left at most, and briefly where the equation's terms are large.
        A state's costate counts by the mass there, and a huge one counts relatively. In a set that
        grows from a trace, it is the slope in the logarithm of that set's mass that counts.
        """
        model, scales = self.model, self.scales
        space, dtype = model.state_space, node.m.dtype
        whole = jnp.abs(node.value) + typical[0].astype(dtype)
        size = jnp.minimum(whole, typical[1].astype(dtype))
        span = self.span(node.t).astype(dtype)
        costate = space.centred(node.costate, node.m)
        pace = jnp.abs(node.drift @ costate) + jnp.abs(node.cost) + size / span
        masses = node.m + LEAST_MASS * space.even.astype(dtype)
        steepness = 1 + (costate / (STEEP * size)) ** 2
        if scales.growing:
            sets = np.array([np.isin(range(model.size), x) for x in scales.growing], dtype)
            steepness += (TRACE / (sets @ node.m + 1e-15)) ** 2 @ sets
        level = self.level_weight(whole, size)
        weights = level, node.resolved**2 / pace, masses / steepness / (level * size) ** 2
        return Targets(node.t, node.m, node.value, costate, node.drift, node.cost, *weights)

    def rows(self, phi: ValueFunction, batch: Any, key: Array) -> list[Row]:
        """One row for each node. A costate's is its component in a random direction."""
        n, space = len(batch.t), self.model.state_space
        cuts = [0, n - 2 * int(TARGET_ROWS * n), n - int(TARGET_ROWS * n), n]
        a, b, c = (jax.tree.map(lambda x, k=k: x[cuts[k] : cuts[k + 1]], batch) for k in range(3))
        # Residuals add up along a flow, and these rows have few targets beside them.
        weight = jnp.sqrt(a.residual_weight * self.span(a.t) * a.value_weight)
        noise = jax.random.normal(key, c.m.shape) / jnp.sqrt(c.costate_weights + 1e-300)
        direction = c.costate_weights * jax.vmap(space.centred)(noise, c.costate_weights)
        rows = [
            hjb.residual_row(self.model, a.t, a.m, a.drift, a.cost, weight),
            hjb.value_row(b.t, b.m, b.value, b.value_weight),
            hjb.costate_row(c.t, c.m, c.costate, direction, c.value_weight),
        ]
        return [kind for kind in rows if len(kind.t)]

    def squares(self, phi: ValueFunction, node: Any) -> Array:
        value, (rate, p) = jax.value_and_grad(phi.value, (0, 1))(node.t, node.m)
        residual = hjb.residual(self.model, value, rate.astype(p.dtype), p, node.drift, node.cost)
        error = self.model.state_space.centred(p - node.costate, node.costate_weights)
        costate = node.costate_weights @ (error * node.value_weight) ** 2
        level = VALUE_WEIGHT * ((value - node.value) * node.value_weight) ** 2
        return jnp.stack([(residual * node.residual_weight) ** 2, level, costate])


class Points(NamedTuple):
    """Where the equation should hold, and laws at which the terminal condition should."""

    t: Any
    m: Any
    last: Any


@dataclass(frozen=True)
class PosterLoss:
    """The residual under phi's own feedback, and the terminal error, unweighted."""

    model: Model
    sup: bool

    def __call__(self, phi: ValueFunction, batch: Points) -> tuple[Array, Parts]:
        errors = [row_values(phi, row) for row in self.rows(jax.lax.stop_gradient(phi), batch)]
        equation, terminal = (jnp.abs(x).max() if self.sup else jnp.mean(x**2) for x in errors)
        return equation + terminal, (equation, terminal)

    def rows(self, phi: ValueFunction, batch: Points, key: Array | None = None) -> list[Row]:
        """Rows of weight 1, or 0 at an invalid point."""
        model = self.model

        def respond(phi: ValueFunction, t: Array, m: Array) -> hjb.Response:
            p = jax.vmap(phi.gradient)(t, m)
            return map_points(model, partial(hjb.respond, model), t, m, p)

        here = split_points(respond)(phi, batch.t, batch.m)
        terminal, end = jax.vmap(model.terminal_cost)(batch.last), 0 * batch.t + model.end
        ends = jnp.isfinite(terminal) & (not model.is_endless)
        rows = [
            hjb.residual_row(model, *batch[:2], here.drift, here.cost, here.valid.astype(float)),
            hjb.value_row(end, batch.last, terminal, ends.astype(float)),
        ]
        return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), rows)


def row_values(phi: ValueFunction, rows: Row) -> Array:
    def one(phi: ValueFunction, row: Row) -> Array:
        return row.misfit(*jax.jvp(phi.output, (row.t, row.m), (row.dt, row.dm)))

    return split_points(jax.vmap(one, (None, 0)))(phi, rows)
