"""The sup under shared resources that no two controls' sups have in common.

Each resource's multiplier is a price in the maximiser, and use falls as it rises. Where controls
tie at the price that clears, the replies on both sides of it are mixed, so nothing is left over.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model.batches import anywhere
from mfcp_compiler.model.work import expecting

_DECADES = 90
"""A multiplier lies within this many of 1. It may have to offset the floor of an empty state."""
_HALVINGS = 32


def rationed(
    best: Callable[[Array], Array],
    excess: Callable[[Array], Array],
    owners: np.ndarray,
    equal: np.ndarray,
) -> Array:
    """`best` replies to multipliers (n,), and `owners`, shaped like u, says whose each control is.

    Where a resource cannot be kept, the result uses the least of it.
    """
    free = best(jnp.zeros(len(equal)))
    over = excess(free).astype(float)
    side = jnp.where(equal & (over < 0), -1.0, 1.0)
    binds = side * over > 0

    def reply(exponent: Array) -> tuple[Array, Array]:
        u = best((side * jnp.exp(exponent)).astype(free.dtype))
        return u, side * excess(u).astype(float)

    def halved(state: tuple) -> tuple:
        count, low, width = state
        return count + 1, jnp.where(reply(low + width / 2)[1] <= 0, low, low + width / 2), width / 2

    reach = _DECADES * np.log(10)
    start = 0, jnp.full(len(equal), -reach), jnp.array(2 * reach)
    goes_on = anywhere(binds)
    with expecting(turns=_HALVINGS):
        _, low, width = jax.lax.while_loop(lambda s: goes_on & (s[0] < _HALVINGS), halved, start)
    (cheap, dear), (above, below) = jax.vmap(reply)(jnp.stack([low, low + width]))

    def by_control(rows: Array) -> Array:
        return jnp.append(rows, jnp.zeros(1, rows.dtype))[owners]

    # At a price of 0 itself controls may tie, and then the least price already clears.
    cheap = jnp.where(by_control(above > 0), cheap, free)
    above = jnp.where(above > 0, above, side * over)
    share = jnp.clip(jnp.nan_to_num(-below / (above - below)), 0, 1)
    mixed = dear + jnp.nan_to_num(by_control(share).astype(free.dtype) * (cheap - dear))
    return jnp.where(by_control(binds), mixed, free)
