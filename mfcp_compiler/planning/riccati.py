"""The least of a sum of quadratics along a chain of linear steps, by Riccati's recursion.

Each step works on y = (state, control, 1). Its cost is y . quadratic . y / 2, and the next state is
transition . y. A step that is `held` keeps the control of the one before.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.planning.windows import in_windows, loop

_BY_HAND = 3
"""For so few controls, a call to LAPACK costs more than the elimination."""


def minimise(
    quadratics: np.ndarray, transitions: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """From a first state of 0: each step's y, and the costate after it. None if none is least."""
    n, width = transitions.shape[1:]
    size = 2 ** int(np.clip(17 - 2 * np.log2(width), 1, 8))
    columns = quadratics[::-1], transitions[::-1], held[::-1]
    gains, slopes = in_windows(_backward, size, np.zeros((width, width)), columns)[1]
    if not np.isfinite(gains.sum()):
        return None
    y = in_windows(_forward, size, np.eye(width)[-1], (gains[::-1], transitions))[1]
    return y, (slopes[::-1] @ y[:, :, None])[:, :n, 0]


@jax.jit
def _backward(used: Array, ahead: Array, columns: tuple) -> tuple:
    return loop(_retreat, used, ahead, columns)


def _retreat(ahead: Array, row: tuple) -> tuple[Array, tuple[Array, Array]]:
    """`ahead` is the cost to come, in the next state and this control."""
    quadratic, transition, held = row
    n, width = transition.shape
    keep = np.eye(width)[n:]
    whole = jnp.vstack([transition, keep])
    slopes = _product(ahead, whole)
    total = quadratic + _product(whole.T, slopes)
    change = jnp.where(held, 0, -_solved(total[n:-1, n:-1], total[n:-1]))
    least = total + _product(total[:, n:-1], change)
    outside = ~np.isin(np.arange(width), np.arange(n, width - 1))
    least = jnp.where(held | np.outer(outside, outside), (least + least.T) / 2, 0)
    return least, (jnp.where(held, keep[:-1], change * outside[None].astype(float)), slopes[:n])


@jax.jit
def _forward(used: Array, y: Array, columns: tuple) -> tuple:
    def advance(y: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        gain, transition = row
        n = len(transition)
        y = jnp.hstack([y[:n], _product(gain, y[:, None])[:, 0], 1.0])
        return y.at[:n].set(_product(transition, y[:, None])[:, 0]), y

    return loop(advance, used, y, columns)


def _product(a: Array, b: Array) -> Array:
    """Small ones are written out, so that they fuse with what is around them."""
    return a @ b if a.size * b.shape[1] > 1000 else jnp.sum(a[:, :, None] * b[None], axis=1)


def _solved(matrix: Array, right: Array) -> Array:
    """NaN unless the matrix is positive definite."""
    if len(matrix) > _BY_HAND:
        factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.cho_solve((factor, True), right)
    both = jnp.hstack([matrix, right])
    for k in range(len(matrix)):
        row = both[k] / jnp.where(both[k, k] > 0, both[k, k], np.nan)
        both = (both - both[:, k, None] * row[None]).at[k].set(row)
    return both[:, len(matrix) :]
