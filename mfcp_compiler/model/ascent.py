"""Three ways uphill in a box, for rows of independent problems: controls are (*rows, n)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcp_compiler.model.candidates import Gain, choose, nudge
from mfcp_compiler.model.work import expecting


class Incumbent(NamedTuple):
    """The best control so far. Arrays have the shape (*rows, n) or (*rows,)."""

    control: Array
    gain: Array
    slope: Array
    ceiling: Array
    """The Frank-Wolfe bound: a concave gain lies below each of its tangent planes."""

    @property
    def gap(self) -> Array:
        return self.ceiling - self.gain

    @property
    def settled(self) -> Array:
        size = jnp.abs(self.gain) + _dot(jnp.abs(self.slope), jnp.abs(self.control))
        return (self.gap <= 1e-11 * size) | jnp.isinf(self.gain)

    def unsettled(self) -> Incumbent:
        return self._replace(ceiling=jnp.full_like(self.ceiling, jnp.inf))

    def merged(self, other: Incumbent, concave: bool) -> Incumbent:
        best = choose(other.gain > self.gain, other, self)
        if concave:
            return best._replace(ceiling=jnp.minimum(self.ceiling, other.ceiling))
        return best


@dataclass(frozen=True)
class Box:
    gain: Gain
    lower: Array
    upper: Array

    @property
    def origin(self) -> Array:
        return jnp.clip(0.0, self.lower, self.upper)

    def within(self, distance: Array) -> Box:
        lower = jnp.where(jnp.isinf(self.lower), self.origin - distance, self.lower)
        upper = jnp.where(jnp.isinf(self.upper), self.origin + distance, self.upper)
        return Box(self.gain, lower, upper)

    def project(self, u: Array) -> Array:
        """Just inside the bounds, where an entropy or a barrier is still finite."""
        low, high = (nudge(bound, self.lower, self.upper) for bound in (self.lower, self.upper))
        return jnp.clip(u, self.lower + low, self.upper - high)

    def visit(self, u: Array) -> Incumbent:
        u = self.project(u)
        value, pull_back = jax.vjp(self.gain, u)
        slope = jnp.where(self.lower < self.upper, pull_back(jnp.ones_like(value))[0], 0.0)
        corner = self.project(jnp.where(slope > 0, self.upper, self.lower))
        ceiling = value + _dot(slope, corner - u)
        return Incumbent(
            u,
            jnp.where(jnp.isnan(value), -jnp.inf, value),
            jnp.where(jnp.isfinite(slope), slope, 0.0),
            jnp.where(jnp.isfinite(ceiling), ceiling, jnp.inf),
        )

    def snapped(self, best: Incumbent) -> Array:
        """The control, moved onto the bounds that it touches unless the gain is worse there."""
        u = jnp.where(best.control >= self.project(self.upper), self.upper, best.control)
        u = jnp.where(best.control <= self.project(self.lower), self.lower, u)
        return choose(self.gain(u) >= best.gain - 1e-13 * jnp.abs(best.gain), u, best.control)


class _Momentum(NamedTuple):
    best: Incumbent
    stopped: Array
    point: Array
    ahead: Array
    age: Array
    step: Array


def accelerate(
    box: Box, start: Incumbent, *, steps: int | Array, concave: bool = True, usual: int = 50
) -> Incumbent:
    """Nesterov's projected gradient, with backtracking and restarts."""

    def advance(s: _Momentum) -> _Momentum:
        here = box.visit(s.ahead)
        there = box.visit(here.control + s.step[..., None] * here.slope)
        move = there.control - here.control
        # Slopes judge the step: near the top, differences of gains are rounding alone.
        fits = s.step * _dot(here.slope - there.slope, move) <= _dot(move, move)
        fits &= there.gain >= here.gain - 1e-9 * (jnp.abs(here.gain) + jnp.abs(start.gain))
        travel = there.control - s.point
        age = jnp.where(_dot(move, travel) < 0, 0.0, s.age + 1)
        ahead = there.control + (age / (age + 3))[..., None] * travel
        best = s.best.merged(here, concave).merged(there, concave)
        still = _dot(move, move) + _dot(travel, travel) == 0
        taken = _Momentum(best, still, there.control, ahead, age, 1.25 * s.step)
        return choose(fits, taken, s._replace(best=best, step=s.step / 3))

    step = jnp.minimum(_norm(box.upper - box.lower), 1 + _norm(start.control)) / _norm(start.slope)
    zero = jnp.zeros_like(step)
    state = _Momentum(start, zero > 0, start.control, start.control, zero, step)
    with expecting(turns=usual):
        return _iterate(advance, state, steps)


class _Sweeps(NamedTuple):
    best: Incumbent
    stopped: Array


def sweep(
    box: Box,
    start: Incumbent,
    maximise: Callable[[Gain, Array, Array], Array],
    *,
    times: int,
    concave: bool = True,
) -> Incumbent:
    """Maximise over one control at a time, which barriers and separable kinks do not hinder."""

    def improve(j: Array, u: Array) -> Array:
        def along(x: Array) -> Array:
            return box.gain(u.at[..., j].set(x))

        x = maximise(along, box.lower[..., j], box.upper[..., j])
        return u.at[..., j].set(jnp.where(jnp.isfinite(x), x, u[..., j]))

    def advance(s: _Sweeps) -> _Sweeps:
        after = box.visit(jax.lax.fori_loop(0, start.control.shape[-1], improve, s.best.control))
        best = s.best.merged(after, concave)
        return _Sweeps(best if concave else best.unsettled(), after.gain <= s.best.gain)

    return _iterate(advance, _Sweeps(start, jnp.zeros_like(start.gain, bool)), times)


class _Dilation(NamedTuple):
    best: Incumbent
    stopped: Array
    point: Array
    slope: Array
    """Where the present line search began."""
    basis: Array
    step: Array
    strides: Array
    """How many steps the present line search has taken."""


def dilate(box: Box, start: Incumbent, *, concave: bool = True) -> Incumbent:
    """Shor's r-algorithm, which follows a kink by shrinking space across it.

    It walks along a line until the gain turns, then shrinks space along the change of slope.
    Outside the box, the slope of an exact penalty leads back.
    """
    n = start.control.shape[-1]

    def advance(s: _Dilation) -> _Dilation:
        direction = _apply(s.basis, _unit(_apply(s.basis.mT, s.slope)))
        point = s.point + s.step[..., None] * direction
        here = box.visit(point)
        push = 2 * jnp.maximum(jnp.abs(here.slope), _norm(start.slope)[..., None] / n**0.5)
        slope = jnp.where(point == here.control, here.slope, push * jnp.sign(here.control - point))
        slope = jnp.where(box.lower < box.upper, slope, 0.0)
        across = _unit(_apply(s.basis.mT, slope - s.slope))
        basis = s.basis - 2 / 3 * _apply(s.basis, across)[..., None] * across[..., None, :]
        best = s.best.merged(here, concave)
        stopped = s.step * _norm(direction) <= 1e-14 * _norm(point) + 1e-18
        growth = jnp.where(s.strides >= 2, 1.5, 1.0)
        onward = _Dilation(best, stopped, point, s.slope, s.basis, growth * s.step, s.strides + 1)
        shrink = jnp.where(s.strides == 0, 0.95, 1.0)
        turned = _Dilation(best, stopped, point, slope, basis, shrink * s.step, 0 * s.strides)
        return choose(_dot(slope, direction) > 0, onward, turned)

    basis = jnp.broadcast_to(jnp.eye(n), (*start.control.shape, n))
    slope = jnp.where(start.slope == 0, box.upper - box.lower, start.slope)
    step = 0.1 * jnp.minimum(_norm(box.upper - box.lower), 1 + _norm(start.control))
    state = _Dilation(start, step < 0, start.control, slope, basis, step, jnp.zeros_like(step))
    return _iterate(advance, state, 400 + 100 * n)


def _iterate[State: (_Momentum, _Sweeps, _Dilation)](
    advance: Callable[[State], State], state: State, steps: int | Array
) -> Incumbent:
    """Advance each row until it settles or stops."""

    def running(s: State) -> Array:
        return ~(s.best.settled | s.stopped)

    return jax.lax.while_loop(
        lambda carry: (carry[0] < steps) & running(carry[1]).any(),
        lambda carry: (carry[0] + 1, choose(running(carry[1]), advance(carry[1]), carry[1])),
        (0, state),
    )[1].best


def _dot(x: Array, y: Array) -> Array:
    return jnp.sum(x * y, axis=-1)


def _norm(x: Array) -> Array:
    return jnp.sqrt(_dot(x, x) + jnp.finfo(x.dtype).tiny)


def _unit(x: Array) -> Array:
    return x / _norm(x)[..., None]


def _apply(matrix: Array, x: Array) -> Array:
    return _dot(matrix, x[..., None, :])
