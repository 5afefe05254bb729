"""The forward-backward system of a game on a mesh in time, by Hermite-Simpson collocation.

    dm/dt = drift,  m given at the start;       -dU/dt = f + Q U - r U,  U = g at T.

A continuous reply comes from the maximiser. One that jumps is an unknown of each cell instead,
kept in its box by a barrier. A parameter θ deforms the system. From 0 to 1 the agents turn from
fixed anchor prices to their own. Beyond 1 the barrier falls, as exp(1 - θ).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.games.complementarity import Complementarity
from mfcp_compiler.games.exploitability import Strategy, cubic
from mfcp_compiler.games.mixing import Mixture
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.players import final_values, play
from mfcp_compiler.planning.runge_kutta import instant

_BARRIER = 0.01
"""Up to θ = 1. Each control then wastes about this share of the usual price."""
_DIFFERENCE = 2e-8
"""The relative step by which a maximiser is differentiated, since a numeric one has no slope."""


@dataclass(frozen=True)
class Path:
    """A trial solution, or a move between two."""

    nodes: np.ndarray  # (cells + 1,)
    y: np.ndarray  # (cells + 1, 2 d): m, and U in units of the usual price
    v: np.ndarray  # (cells, 3, n): the unknown controls, as `Complementarity` holds them
    theta: float
    ramps: Any = 0.0
    """By how much the force on each switch changes across each cell, (cells, n).

    A switch that is thrown within a cell is held at its mean there, which keeps the second order.
    """

    def moved(self, move: Path, share: float) -> Path:
        y, v = self.y + share * move.y, self.v + share * move.v
        return replace(self, y=y, v=v, theta=self.theta + share * move.theta)

    def since(self, other: Path) -> Path:
        return self.moved(other, -1)

    @property
    def ends(self) -> np.ndarray:
        """y at both ends of each cell, (cells, 2, 2 d)."""
        return np.stack([self.y[:-1], self.y[1:]], axis=1)


class Residual(NamedTuple):
    first: np.ndarray  # (d,)
    cells: np.ndarray  # (cells, 2 d)
    last: np.ndarray  # (d,)
    controls: np.ndarray  # (cells, 3, n)
    swings: np.ndarray  # (cells, n): the change of the force on each control across the cell
    slopes: np.ndarray  # (cells, 2, 2 d): dy/dt at both ends of each cell

    @property
    def listed(self) -> np.ndarray:
        return np.concatenate([self.first, self.cells.ravel(), self.last])


class _Setting(NamedTuple):
    model: Model
    mixture: Mixture | None
    price: Any
    anchor: Any
    trust: Any


@dataclass(frozen=True, eq=False)
class System:
    model: Model
    t: float
    law: np.ndarray
    price: float
    """The usual difference of U between states."""
    mixture: Mixture | None
    anchor: np.ndarray
    """The U that agents reply to at θ = 0, (d,)."""

    @property
    def span(self) -> float:
        return self.model.end - self.t

    @cached_property
    def box(self) -> Complementarity:
        return (self.mixture or Mixture.of_none(self.model)).box(self.model)

    def residual(self, path: Path) -> Residual:
        d, box, trust = self.model.size, self.box, min(path.theta, 1)
        cells, forces, swings, slopes = self._each(_cell, 3, path)
        final = np.asarray(_final(self.model, path.y[-1, :d])) / self.price
        own = forces * self._force_units + path.ramps * (path.v[:, 0] - self._middles)
        anchored = path.v[:, 0] - self._anchored[:, 0] + box.pull(self._anchored)
        barrier = _BARRIER * np.exp(trust - path.theta)
        controls = box.rows(path.v, trust * own + (1 - trust) * anchored, barrier)
        ends = path.y[0, :d] - self.law, path.y[-1, d:] - final
        return Residual(ends[0], cells, ends[1], controls, swings * self._force_units, slopes)

    def jacobian(self, path: Path) -> np.ndarray:
        """Of each cell's rows and then its controls', in y at its ends and then in the controls."""
        n, k, trust = 2 * self.model.size, np.arange(path.v.shape[2]), min(path.theta, 1)
        whole = self._each(_cell_jacobian, 3 * (2 * n + len(k)), path)
        whole[:, :, 2 * n :] *= self.box.width
        whole[:, n:] *= trust * self._force_units[:, None]
        whole[:, n + k, 2 * n + k] += trust * path.ramps + 1 - trust + self.box.stiffness(path.v)
        return whole

    def final_jacobian(self, path: Path) -> np.ndarray:
        """Of g in m."""
        slope = _final_jacobian(self.model, path.y[-1, : self.model.size])
        return np.nan_to_num(slope, posinf=0, neginf=0) / self.price

    def product(self, path: Path, move: np.ndarray) -> np.ndarray:
        """The cells' Jacobian times a move of y, where there are no unknown controls."""
        return self._each(_cell_product, 6, path, replace(path, y=move).ends)

    def rates(self, path: Path) -> np.ndarray:
        """Q in the middle of each cell, with the discount and all that leaves on its diagonal."""
        return self._each(_cell_rates, 1 + self.model.size**2 // self.model.entries, path)

    def unknowns(self, controls: np.ndarray) -> np.ndarray:
        """v for the controls (cells, *u.shape)."""
        mixture = self.mixture or Mixture.of_none(self.model)
        return self.box.centred(mixture.unknowns(controls), _BARRIER)

    def with_ramps(self, path: Path) -> Path:
        if not self.mixture:
            return path
        return replace(path, ramps=np.abs(self.residual(path).swings) * self.mixture.switches)

    def strategy(self, path: Path, slopes: np.ndarray) -> Strategy:
        if self.mixture:
            return Strategy.held(self.mixture, path.nodes, self.box.controls(path.v))
        ends, slopes = (self.price * x[..., self.model.size :] for x in (path.ends, slopes))
        return Strategy.of_values(path.nodes, ends, slopes)

    def anchored(self, nodes: np.ndarray) -> Path:
        """Agents at rest, with the anchor's U and controls."""
        y = np.tile(np.append(self.law, self.anchor / self.price), (len(nodes), 1))
        return Path(nodes, y, np.tile(self._anchored, (len(nodes) - 1, 1, 1)), 0.0)

    def anchored_strategy(self, nodes: np.ndarray) -> Strategy:
        return self.strategy(path := self.anchored(nodes), 0 * path.ends)

    def replies(self, t: np.ndarray, m: np.ndarray, values: np.ndarray) -> np.ndarray:
        rows = int(np.clip(2**16 // self.model.entries, 1, 64))
        return in_batches(partial(_replies, self.model), rows, t, np.maximum(m, 0), values)

    @cached_property
    def _force_units(self) -> np.ndarray:
        return self.box.width / (self.price * (1 / self.span + self.model.discount))

    @cached_property
    def _middles(self) -> np.ndarray:
        return np.nan_to_num(self.box.bounds, posinf=0, neginf=0).mean(axis=0) / self.box.width

    @cached_property
    def _anchored(self) -> np.ndarray:
        if not self.mixture:
            return np.zeros((1, 3, 0))
        u = self.replies(np.array([self.t]), self.law[None], self.anchor[None])
        return self.unknowns(np.nan_to_num(u).clip(*map(self.model.control_set.sample, (0, 1))))

    def _each(self, function: Any, evaluations: int, path: Path, *more: np.ndarray) -> Any:
        trust = np.float64(min(path.theta, 1))
        setting = _Setting(self.model, self.mixture, np.float64(self.price), self.anchor, trust)
        rows = int(np.clip(2**24 // (evaluations * self.model.work), 1, 64))
        cells = path.nodes[:-1], np.diff(path.nodes), path.ends, self.box.controls(path.v)
        return in_batches(partial(function, setting), rows, *cells, *more)


def split(path: Path, slopes: np.ndarray, parts: np.ndarray) -> Path:
    """With each cell cut into so many equal parts."""
    cell = np.repeat(np.arange(len(parts)), parts)
    share = (np.arange(len(cell)) - (np.cumsum(parts) - parts)[cell]) / parts[cell]
    h, pairs = np.diff(path.nodes)[cell], (x[cell].swapaxes(0, 1) for x in (path.ends, slopes))
    y = np.vstack([cubic(share[:, None], h[:, None], *pairs), path.y[-1]])
    return Path(
        np.append(path.nodes[cell] + share * h, path.nodes[-1]), y, path.v[cell], path.theta
    )


def _each_cell(function: Any) -> Any:
    return jax.jit(lambda setting, *cells: jax.vmap(partial(function, setting))(*cells))


def _reply(setting: _Setting, t: Array, m: Array, values: Array) -> Array:
    model, price = setting.model, setting.price

    @jax.custom_jvp
    def reply(model: Model, t: Array, m: Array, z: Array, price: Array) -> Array:
        return model.control_at_prices(t, m, model.graph.prices(price * z))

    @reply.defjvp
    def _(point: tuple, moves: tuple) -> tuple[Array, Array]:
        (model, t, m, z, price), (dm, dz) = point, moves[2:4]
        size = jnp.abs(dm).max() / (m.sum() + 1e-300) + jnp.abs(dz).max()
        h, u = _DIFFERENCE / (size + 1e-300), reply.fun(*point)
        return u, (reply.fun(model, t, jnp.maximum(m + h * dm, 0), z + h * dz, price) - u) / h

    blend = setting.trust * values + (1 - setting.trust) * setting.anchor
    return reply(model, t, m, blend / price, price)


def _slope(setting: _Setting, x: Array, t: Array, y: Array) -> tuple[Array, Array]:
    """dy/dt, and the slope of an agent's outlay in each unknown control."""
    model, mixture, (masses, values) = setting.model, setting.mixture, jnp.split(y, 2)
    m, values = jnp.where(masses > 0, masses, 0), setting.price * values

    def outlay(x: Array) -> tuple[Array, Array]:
        if mixture:
            here = mixture.play(model, t, m, x)
        else:
            here = play(model, t, m, _reply(setting, t, m, values))
        each = here.outlay(model, values)
        return each.sum(), jnp.append(here.drift(model, masses), -each / setting.price)

    return jax.grad(outlay, has_aux=True)(x)[::-1] if mixture else (outlay(x)[1], x)


def _collocated(setting: _Setting, t: Array, h: Array, ends: Array, x: Array) -> tuple:
    inside, slope = instant(setting.model, h), partial(_slope, setting, x)
    slopes, gains = jax.vmap(slope)(jnp.stack([t + inside, t + h - inside]), ends)
    middle, gain = slope(t + h / 2, cubic(0.5, h, ends, slopes))
    misfit = ends[1] - ends[0] - h * (slopes.sum(axis=0) + 4 * middle) / 6
    return misfit, (gains.sum(axis=0) + 4 * gain) / 6, gains[1] - gains[0], slopes


_cell = _each_cell(_collocated)


@_each_cell
def _cell_jacobian(setting: _Setting, t: Array, h: Array, ends: Array, x: Array) -> Array:
    def rows(whole: Array) -> Array:
        y, x = jnp.split(whole, [ends.size])
        return jnp.concatenate(_collocated(setting, t, h, y.reshape(ends.shape), x)[:2])

    return jnp.nan_to_num(jax.jacfwd(rows)(jnp.append(ends, x)), posinf=0, neginf=0)


@_each_cell
def _cell_product(setting: _Setting, t: Array, h: Array, ends: Array, x: Array, move: Array) -> Any:
    return jax.jvp(lambda y: _collocated(setting, t, h, y, x)[0], (ends,), (move,))[1]


@_each_cell
def _cell_rates(setting: _Setting, t: Array, h: Array, ends: Array, x: Array) -> Array:
    model, (m, values) = setting.model, jnp.split(ends.mean(axis=0), 2)
    t, m = t + h / 2, jnp.maximum(m, 0)
    rates = play(model, t, m, _reply(setting, t, m, setting.price * values)).rates
    return model.graph.matrix(rates) - jnp.diag(model.graph.outgoing(rates) + model.discount / 2)


def _final_of(model: Model, m: Array) -> Array:
    return final_values(model, jnp.where(m > 0, m, 0))


_final = jax.jit(_final_of)
_final_jacobian = jax.jit(jax.jacfwd(_final_of, 1))
_replies = jax.jit(jax.vmap(Model.optimal_control, (None, 0, 0, 0)))
