"""The sup over the controls that keep several constraints at once, by an interior-point method.

The constraints are elastic, so where they cannot all be kept the result breaks them least.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.batches import anywhere
from mfcp_compiler.model.candidates import choose
from mfcp_compiler.model.control_set import ControlSet
from mfcp_compiler.model.work import expecting

MOST_CONTROLS = 400
_STEPS = 80
_STARTS = 8
_PENALTY = 1e7
_LEAST_BARRIER = 1e-13


class _Iterate(NamedTuple):
    """Controls as shares of their windows, and pairs whose products go to 0.

    The pairs are for the lower bounds, the upper bounds, each row's slack, and its excess.
    """

    x: Array
    slacks: Array
    duals: Array


def maximise_on_feasible_set(
    gain: Callable[[Array], Array],
    excess: Callable[[Array], Array],
    equal: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    free: Array,
    convex: bool,
) -> Array:
    """`free` is the maximiser in the box. Unless it is `convex`, several starts compete."""
    moving = np.flatnonzero(lower < upper)
    if len(moving) > MOST_CONTROLS:
        raise ProblemError(
            f"constraints that share controls are solved for at most {MOST_CONTROLS} controls at "
            f"once, and this problem has {len(moving):,}."
        )
    box = ControlSet(lower, upper, 1.0)
    origin, width = box.sample(0.0), box.width.ravel()[moving]
    ends = np.array([(x - origin).ravel()[moving] / width for x in (lower, upper)]).clip(-1e6, 1e6)

    def control(x: Array) -> Array:
        u = jnp.asarray(origin, float).ravel().at[moving].add(x * width).reshape(lower.shape)
        return jnp.clip(u, lower, upper).astype(free.dtype)

    def both(x: Array) -> Array:
        return jnp.append(-gain(u := control(x)), excess(u)).astype(float)

    def broken(rows: Array) -> Array:
        return jnp.where(equal, jnp.abs(rows), rows)

    def solved() -> Array:
        shares = np.random.default_rng(0).uniform(0.02, 0.98, (_STARTS, len(moving)))
        starts = np.vstack([np.full(len(moving), 0.5), *shares[: 0 if convex else _STARTS]])
        scales = jnp.abs(jax.vmap(jax.jacfwd(both))(shares[:2])).sum(axis=(0, 2)) + 1e-200
        found = jax.vmap(lambda x: _solve(lambda x: both(x) / scales, equal, ends, x))(starts)
        values = jax.vmap(both)(found) / scales[None]
        merits = values[:, 0] + 1e3 * jnp.maximum(jax.vmap(broken)(values[:, 1:]), 0).sum(axis=1)
        return control(found[jnp.nan_to_num(merits, nan=np.inf).argmin()])

    kept = (broken(excess(free)) <= 0).all()
    return jnp.where(kept, free, jax.lax.cond(anywhere(~kept), solved, lambda: free))


def _solve(both: Callable, equal: np.ndarray, ends: np.ndarray, x: Array) -> Array:
    """Primal-dual steps, with Mehrotra's choice of the barrier and a Hessian made positive."""
    n, k = len(x), len(equal)
    cuts, least = [n, 2 * n, 2 * n + k], -_PENALTY * equal

    def advanced(state: tuple[int, _Iterate]) -> tuple[int, _Iterate]:
        count, (x, slacks, duals) = state
        multipliers = duals[2 * n : 2 * n + k] + least
        values, slopes = both(x), jax.jacfwd(both)(x)
        hessian = jax.hessian(lambda x: both(x) @ jnp.append(1.0, multipliers))(x)
        sizes, axes = jnp.linalg.eigh(jnp.nan_to_num(hessian, posinf=0, neginf=0))
        ratio = jnp.split(duals / slacks, cuts)
        stiffness = 1 / (1 / ratio[2] + 1 / ratio[3] + 1e-14)
        rows = slopes[1:]
        matrix = (axes * jnp.abs(sizes)[None]) @ axes.T + jnp.diag(ratio[0] + ratio[1] + 1e-14)
        factor = jax.scipy.linalg.lu_factor(matrix + rows.T @ (stiffness[:, None] * rows))

        def direction(targets: Array) -> _Iterate:
            pull, room = jnp.split(targets / slacks, cuts), jnp.split(targets / duals, cuts)
            missed = values[1:] + room[2] - room[3]
            slope = slopes[0] + rows.T @ (multipliers + stiffness * missed) - pull[0] + pull[1]
            dx = -jax.scipy.linalg.lu_solve(factor, slope)
            change = stiffness * (missed + rows @ dx)
            of_bounds = pull[0] - ratio[0] * dx, pull[1] + ratio[1] * dx
            dz = jnp.hstack([jnp.hstack(of_bounds) - duals[: 2 * n], change, -change])
            of_rows = ((targets - slacks * dz) / duals - slacks)[2 * n :]
            return _Iterate(dx, jnp.hstack([dx, -dx, of_rows]), dz)

        def stepped(move: _Iterate, margin: float) -> _Iterate:
            pairs = (slacks, move.slacks), (duals, move.duals)
            length = margin / jnp.max(jnp.hstack([margin, *(-d / v for v, d in pairs)]))
            return jax.tree.map(lambda v, d: v + length * d, _Iterate(x, slacks, duals), move)

        barrier, probe = jnp.mean(slacks * duals), stepped(direction(0 * slacks), 1.0)
        shrink = jnp.clip((jnp.mean(probe.slacks * probe.duals) / barrier) ** 2, 0.02, 0.8)
        new = stepped(direction(jnp.full_like(slacks, shrink * barrier)), 0.995)
        usable = jnp.isfinite(new.x.sum()) & (barrier > _LEAST_BARRIER)
        return count + 1, choose(usable, new, state[1])

    def goes_on(state: tuple[int, _Iterate]) -> Array:
        barrier = jnp.mean(state[1].slacks * state[1].duals)
        return (state[0] < _STEPS) & anywhere(barrier > _LEAST_BARRIER)

    room, below = jnp.hstack([x - ends[0], ends[1] - x]), np.where(equal, _PENALTY, 1.0)
    duals = jnp.hstack([1 / room, below, _PENALTY - least - below])
    with expecting(turns=20):
        return jax.lax.while_loop(goes_on, advanced, (0, _Iterate(x, 1 / duals, duals)))[1].x
