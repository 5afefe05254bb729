"""Numeric sups over controls that the cost couples.

`gain` maps controls of shape (*rows, *coupled) to (*rows,). The rows are independent problems.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfcp_compiler.model.ascent import Box, Incumbent, accelerate, dilate, sweep
from mfcp_compiler.model.batches import anywhere
from mfcp_compiler.model.candidates import Gain, choose
from mfcp_compiler.model.multiplier import newton_in_aggregate
from mfcp_compiler.model.scalar import maximise_concave, maximise_on_grid
from mfcp_compiler.model.work import expecting

LARGEST_GAP = 1e-7
"""A certified sup is within this share of max(1, |sup|), or else its control is NaN."""
STARTS = 64
_WINDOWS = (2.0**4, 2.0**12, 2.0**20, 2.0**36, 2.0**52)
"""How far out an infinite bound is put, in turn."""

Search = Callable[[Box, Array], Incumbent]


def maximise_coupled_concave(
    gain: Gain, lower: ArrayLike, upper: ArrayLike, *, certified: bool, unbounded: bool = False
) -> Array:
    """Accelerated projected gradient, with the Frank-Wolfe gap as its certificate."""
    box, shape = _flattened(gain, lower, upper)
    if unbounded:
        return _widen(_climb, box, concave=True).reshape(shape)
    return _certified(box, _climb(box, box.origin, smooth=certified), certified).reshape(shape)


def maximise_through_aggregate(
    gain: Callable[[Array, Array], Array], aggregate: Gain, lower: ArrayLike, upper: ArrayLike
) -> Array:
    """For a smooth, concave gain(u, aggregate(u)) in which only the aggregate couples controls."""
    box, shape = _flattened(lambda u: gain(u, aggregate(u)), lower, upper)
    best = newton_in_aggregate(
        box, lambda u, total: gain(u.reshape(shape), total), lambda u: aggregate(u.reshape(shape))
    )
    go_on = partial(accelerate, box, steps=4000, usual=0)
    best = jax.lax.cond(anywhere(_fails(best)), go_on, lambda x: x, best)
    return _certified(box, best, True).reshape(shape)


def _fails(best: Incumbent) -> Array:
    return best.gap > LARGEST_GAP * jnp.maximum(1.0, jnp.abs(best.gain))


def _certified(box: Box, best: Incumbent, certified: bool) -> Array:
    control = box.snapped(best)
    if certified:
        control = choose(_fails(best) & jnp.isfinite(best.gain), jnp.nan * control, control)
    return control


def maximise_from_many_starts(
    gain: Gain, lower: ArrayLike, upper: ArrayLike, *, unbounded: bool = False
) -> Array:
    """Local ascent from corners and scattered points. Nothing certifies the result."""
    box, shape = _flattened(gain, lower, upper)
    if unbounded:
        return _widen(_explore, box, concave=False).reshape(shape)
    return box.snapped(_explore(box, box.origin)).reshape(shape)


def _flattened(gain: Gain, lower: ArrayLike, upper: ArrayLike) -> tuple[Box, tuple[int, ...]]:
    lower, upper = jnp.broadcast_arrays(jnp.asarray(lower, float), jnp.asarray(upper, float))
    shape, rows = lower.shape, jax.eval_shape(gain, lower).shape
    flat = (*rows, math.prod(shape[len(rows) :]))
    return Box(lambda u: gain(u.reshape(shape)), lower.reshape(flat), upper.reshape(flat)), shape


def _climb(box: Box, start: Array, smooth: bool = True) -> Incumbent:
    """Each method runs only on the rows that those before it left unsettled."""

    def round_of_methods(state: tuple[int, Array, Incumbent]) -> tuple[int, Array, Incumbent]:
        count, _, before = state
        best = accelerate(box, before, steps=500)
        with expecting(turns=int(not smooth)):
            # A loop of one turn or none: under vmap, a cond would pay for both branches.
            _, best = jax.lax.while_loop(
                lambda turn: turn[0] & ~turn[1].settled.all(),
                lambda turn: (False, dilate(box, sweep(box, turn[1], maximise_concave, times=4))),
                (True, best),
            )
        return count + 1, best.gain > before.gain + 1e-12 * jnp.abs(best.gain), best

    def is_unfinished(state: tuple[int, Array, Incumbent]) -> Array:
        count, improved, best = state
        return (count < 8) & ((improved | (count < 2)) & ~best.settled).any()

    first = box.visit(start)
    state = 0, jnp.ones_like(first.gain, bool), first
    with expecting(turns=1):
        return jax.lax.while_loop(is_unfinished, round_of_methods, state)[2]


def _explore(box: Box, start: Array) -> Incumbent:
    """The gap means nothing across peaks, so it is forgotten between the stages."""

    def scattered(share: Array) -> Array:
        share = jnp.broadcast_to(share, start.shape)
        return box.lower + share * (box.upper - box.lower)

    starts = jnp.concatenate([start[None], jax.vmap(scattered)(_shares(start.shape[-1]))])
    peaks = jax.vmap(lambda u: accelerate(box, box.visit(u), steps=100, concave=False))(starts)
    winner = jnp.argmax(peaks.gain, axis=0)[None, ..., None]
    best = box.visit(jnp.take_along_axis(peaks.control, winner, axis=0)[0]).unsettled()
    best = sweep(box, best, maximise_on_grid, times=2, concave=False)
    return dilate(box, box.visit(best.control), concave=False)


def _shares(n: int) -> Array:
    """Points of the unit cube, (STARTS, n): corners, then ever nearer to the lowest one."""
    rng = np.random.default_rng(0)
    corners = np.array(list(product((0, 1), repeat=n))) if n <= 4 else rng.integers(2, size=(16, n))
    count = STARTS - len(corners)
    strata = rng.permuted(np.tile(np.arange(count) + 0.5, (n, 1)), axis=1).T / count
    shrink = np.minimum(1.0, np.geomspace(4.0 * n, 1 / (4.0 * n), count))
    return jnp.asarray(np.vstack([corners, strata * shrink[:, None]]))


def _widen(search: Search, box: Box, *, concave: bool) -> Array:
    """Solve in ever larger boxes. A gain that grows with the last of them has no finite sup."""
    windows = jnp.array(_WINDOWS)

    def in_window(state: tuple[int, Array, Array, Array]) -> tuple[int, Array, Array, Array]:
        k, control, value, _ = state
        window = box.within(windows[k])
        best = search(window, control)
        grew = best.gain > value + 1e-9 * jnp.abs(best.gain)
        control, value = choose(grew, (window.snapped(best), best.gain), (control, value))
        far = jnp.isinf(box.upper - box.lower) & (jnp.abs(control - box.origin) > windows[k] / 4)
        return k + 1, control, value, far.any(axis=-1)

    def goes_on(state: tuple[int, Array, Array, Array]) -> Array:
        return (state[0] < len(_WINDOWS)) & (state[3].any() | (not concave))

    nothing = jnp.full(box.lower.shape[:-1], -jnp.inf)
    state = 0, box.origin, nothing, jnp.ones_like(nothing, bool)
    _, control, _, escapes = jax.lax.while_loop(goes_on, in_window, state)
    return jnp.where(escapes[..., None] & jnp.isinf(box.upper - box.lower), jnp.inf, control)
