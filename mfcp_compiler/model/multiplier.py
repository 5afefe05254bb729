"""Newton's method for controls that are coupled through one aggregate S.

The gain is own(u) - psi(S(u)), where own and S are sums over the controls. So its Hessian is a
diagonal plus a rank-one matrix, and a Newton step in the box is a search for one number.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfcp_compiler.model.ascent import Box, Incumbent
from mfcp_compiler.model.batches import anywhere
from mfcp_compiler.model.candidates import Gain, choose
from mfcp_compiler.model.work import expecting

MOST_STEPS = 80
"""Away from a barrier, each step only doubles the distance."""
MOST_TRIALS = 80
SCALAR_STEPS = 6


class _Bracket(NamedTuple):
    low: Array
    high: Array
    trial: Array
    step: Array


def newton_in_aggregate(
    box: Box, gain: Callable[[Array, Array], Array], aggregate: Gain
) -> Incumbent:
    """The box's gain is gain(u, aggregate(u)). Rows that are left unsettled need another method."""

    def advance(state: tuple[int, Array, Array, Incumbent]) -> tuple[int, Array, Array, Incumbent]:
        count, _, u, best = state
        here = box.visit(_newton_point(box, gain, aggregate, u))
        best = best.merged(here, concave=True)
        moved = (jnp.abs(here.control - u) > 1e-11 * jnp.abs(u) + 1e-14).any(axis=-1)
        return count + 1, anywhere(moved & ~best.settled), here.control, best

    u = box.project(box.origin)
    nothing = jnp.full(u.shape[:-1], jnp.inf)
    start = 0, jnp.array(True), u, Incumbent(u, -nothing, 0 * u, nothing)
    with expecting(turns=1):
        return jax.lax.while_loop(lambda s: (s[0] < MOST_STEPS) & s[1], advance, start)[3]


def _newton_point(box: Box, gain: Callable, aggregate: Gain, u: Array) -> Array:
    """Exact in psi, and of second order in the rest."""

    def multiplier(total: Array) -> tuple[Array, Array]:
        """psi' and psi''."""
        return _slope_and_bend(lambda total: -gain(u, total), total)

    total = aggregate(u)
    weight, weight_bend = _slope_and_bend(aggregate, u)
    slope, bend = _slope_and_bend(lambda u: gain(u, total), u)
    bend = multiplier(total)[0][..., None] * weight_bend - bend
    # Where the cost is linear, this makes the step a proximal one.
    least = 1e-4 * jnp.abs(slope) / (box.upper - box.lower + 1e-300) + 1e-100
    reach = 1 / jnp.maximum(bend, least)
    free, pull = u + reach * slope, reach * weight

    def reply(price: Array) -> Array:
        return jnp.clip(free - price[..., None] * pull, box.lower, box.upper)

    def supply(price: Array) -> Array:
        return total + jnp.sum(weight * (reply(price) - u), axis=-1)

    # A last step on the controls themselves: a long reach magnifies the multiplier's rounding.
    root = _root(supply, multiplier, total)
    price, rise = multiplier(root)
    value, fall = _with_slope(supply, price)
    return jnp.add(*jax.jvp(reply, (price,), (rise * (value - root) / (1 - fall * rise),)))


def _with_slope(function: Gain, x: Array) -> tuple[Array, Array]:
    return jax.jvp(function, (x,), (jnp.ones_like(x),))


def _slope_and_bend(function: Gain, x: Array) -> tuple[Array, Array]:
    """Of a sum of terms in one entry of x each."""
    return _with_slope(jax.grad(lambda x: function(x).sum()), x)


def _root(supply: Gain, multiplier: Callable, start: Array) -> Array:
    """The S that equals supply(psi'(S)). Past a barrier psi' is NaN.

    Only the supply takes a pass over the controls. It falls in linear pieces, so each trial is the
    root for the piece that the last one lay in.
    """

    def is_open(b: _Bracket) -> Array:
        return b.step > 1e-12 * jnp.abs(b.trial) + 1e-16

    def narrowed(state: tuple[int, _Bracket]) -> tuple[int, _Bracket]:
        count, b = state
        price = multiplier(b.trial)[0]
        supplied, fall = _with_slope(supply, price)
        newton, value = b.trial, supplied - b.trial
        for _ in range(SCALAR_STEPS):
            there, rise = multiplier(newton)
            newton += (supplied + fall * (there - price) - newton) / (1 - fall * rise)
        value = jnp.where(jnp.isnan(value), jnp.sign(start - b.trial) * jnp.inf, value)
        low = jnp.maximum(b.low, b.trial + jnp.minimum(value, 0))
        high = jnp.minimum(b.high, b.trial + jnp.maximum(value, 0))
        trusted = (
            (low <= newton)
            & (newton <= high)
            & ((jnp.abs(newton - b.trial) < 0.7 * b.step) | (count < 6))
        )
        trial = jnp.where(trusted, newton, low / 2 + high / 2)
        after = _Bracket(low, high, trial, jnp.abs(trial - b.trial))
        return count + 1, choose(is_open(b), after, b)

    far = jnp.full_like(start, jnp.inf)
    with expecting(turns=7):
        return jax.lax.while_loop(
            lambda state: (state[0] < MOST_TRIALS) & anywhere(is_open(state[1])),
            narrowed,
            (0, _Bracket(-far, far, start, far)),
        )[1].trial
