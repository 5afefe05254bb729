"""The best of a few candidate controls, elementwise. Ties go to the lowest control."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Gain = Callable[[Array], Array]

_LADDER = (0, 4, 8, 12, 16, 20, 24, 28, 32, 48, 64, 128, 192, 256)
"""Exponents of the distances tried towards an infinite bound. Powers of two scale exactly."""


class Scored(NamedTuple):
    control: Array
    gain: Array

    def or_better(self, other: Scored) -> Scored:
        tied = (other.gain == self.gain) & (other.control < self.control)
        return choose((other.gain > self.gain) | tied, other, self)


def best_of(
    gain: Gain,
    lower: ArrayLike,
    upper: ArrayLike,
    points: Sequence[ArrayLike] = (),
    edges: Sequence[ArrayLike] = (),
    *,
    unbounded: bool = False,
) -> Array:
    """The best of the bounds, the points, the edges and the edges' nearest neighbours.

    `gain` acts elementwise, and NaN counts as -inf. Where the sup is infinite, so is the control.
    """
    lower, upper = full_bounds(gain, lower, upper)
    origin = jnp.clip(0.0, lower, upper)

    def admissible(point: ArrayLike) -> Array:
        clipped = jnp.clip(point, lower, upper)
        return jnp.where(jnp.isfinite(clipped), clipped, origin)

    first, last = (admissible(lower), admissible(upper)) if unbounded else (lower, upper)
    tried = [first, last, *map(admissible, points)]
    best = scored(gain, first)
    for control in tried[1:]:
        best = best.or_better(scored(gain, control))
    if edges:
        tried += map(admissible, edges)
        best, _ = jax.lax.scan(
            lambda best, edge: (best.or_better(_beside(gain, edge, lower, upper)), None),
            best,
            jnp.stack(tried[-len(edges) :]),
        )
    if unbounded:
        reach = jnp.abs(jnp.stack(tried)).max(axis=0)
        start = jnp.ldexp(1.0, jnp.frexp(jnp.maximum(reach, 0.5))[1])
        best = choose(jnp.isinf(upper), _towards_infinity(gain, start, best), best)
        best = choose(jnp.isinf(lower), _towards_infinity(gain, -start, best), best)
    return jnp.where(best.gain == jnp.inf, jnp.inf, best.control)


def full_bounds(gain: Gain, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """The bounds as float arrays of the block's shape."""
    lower, upper = jnp.broadcast_arrays(jnp.asarray(lower, float), jnp.asarray(upper, float))
    shape = jnp.broadcast_shapes(lower.shape, jax.eval_shape(gain, lower).shape)
    return jnp.broadcast_to(lower, shape), jnp.broadcast_to(upper, shape)


def scored(gain: Gain, control: Array) -> Scored:
    value = jnp.broadcast_to(gain(control), control.shape).astype(control.dtype)
    return Scored(control, jnp.where(jnp.isnan(value), -jnp.inf, value))


def choose[T](condition: Array, first: T, second: T) -> T:
    """`where` over records whose arrays start with the axes of `condition`."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(where, first, second)


def nudge(point: Array, lower: Array, upper: Array) -> Array:
    """A distance from `point` that rounding cannot hide, and that changes a smooth gain little."""
    unit = jnp.minimum(upper - lower, 1.0)
    return 16 * jnp.finfo(point.dtype).eps * jnp.maximum(jnp.abs(point), unit)


def _beside(gain: Gain, edge: Array, lower: Array, upper: Array) -> Scored:
    """The best of an edge and its one-sided limits. Beside a pole the gain is +inf."""
    info = jnp.finfo(edge.dtype)
    closest, step = 4 * info.eps * jnp.abs(edge) + info.tiny**0.25, nudge(edge, lower, upper)
    best = scored(gain, edge)
    for side in (-1, 1):
        far, mid, near, limit = (
            scored(gain, jnp.clip(edge + side * distance, lower, upper))
            for distance in (256 * step, 16 * step, step, closest)
        )
        pole = _keeps_rising(far.gain, mid.gain, near.gain) & (limit.gain >= near.gain)
        best = best.or_better(limit).or_better(
            near._replace(gain=jnp.where(pole, jnp.inf, near.gain))
        )
    return best


def _towards_infinity(gain: Gain, start: Array, best: Scored) -> Scored:
    """Beyond every candidate the gain is monotone: it falls, or rises to a limit or to +inf."""
    controls = jnp.stack([start * 2.0**exponent for exponent in _LADDER])
    gains = jax.vmap(lambda control: scored(gain, control).gain)(controls)
    # Far out, rounding swallows constants. So only the first unbroken rise is trusted.
    rises = jnp.cumprod(gains[1:] > gains[:-1], axis=0).sum(axis=0, keepdims=True)
    top = Scored(*(jnp.take_along_axis(x, rises, axis=0)[0] for x in (controls, gains)))
    diverges = _keeps_rising(*gains[-3:]) & (gains[-1] > best.gain)
    overflows = top.gain > jnp.maximum(best.gain, 1e100)
    top = top._replace(gain=jnp.where(diverges | overflows, jnp.inf, top.gain))
    return choose(top.gain > best.gain, top, best)


def _keeps_rising(first: Array, second: Array, third: Array) -> Array:
    """Whether gains at distances in geometric progression rise at least as a logarithm does."""
    rise = second - first
    return (rise > 1e-9 * jnp.abs(second)) & (third - second > 0.9 * rise)
