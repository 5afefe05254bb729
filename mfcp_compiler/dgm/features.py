"""What the default network sees of a point: clocks, and smooth functions of each mass."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def clocks(t: Array, ends: np.ndarray, fastest: float, waves: int, dtype: Any) -> Array:
    """The time to each of `ends`, on a plain and a logarithmic scale, and waves over [0, T].

    V has a layer before T, which is the last end, and before each jump of the data.
    """
    left = jnp.where((t < ends) | (ends == ends[-1]), ends - t, 0).astype(dtype)
    plain = left / ends.astype(dtype)
    stretched = jnp.log1p(fastest * left) / np.log1p(fastest * ends).astype(dtype)
    damping = 1 / np.arange(1, waves + 1, dtype=dtype)
    parts = [
        jnp.stack(_chebyshev(2 * x[-1] - 1, waves + 2)[2:]) * damping for x in (plain, stretched)
    ]
    return jnp.concatenate([2 * plain - 1, 3 * stretched - 1.5, *parts])


def root(ratio: Any) -> Any:
    """Linear in a mass below its even share, and like its square root above."""
    return (
        (ratio + 0.25) ** 0.5 - 0.5
        if isinstance(ratio, np.ndarray)
        else jnp.sqrt(ratio + 0.25) - 0.5
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def modes(count: int, m: Array, even: Array, top: Array) -> Array:
    """m T_k(z) for the Chebyshev polynomials T_k, (count, d). z is `root(m / even)` over `top`."""
    z = 2 * root(m / even) / top - 1
    return jnp.stack([m * x for x in _chebyshev(z, count)])


@modes.defjvp
def _modes_jvp(count: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The slopes are worked out once, where autodiff would run the recurrence for each use."""
    m, even, top = primals
    values, slopes = jax.jvp(lambda m: modes.fun(count, m, even, top), (m,), (jnp.ones_like(m),))
    return values, slopes * tangents[0][None]


def _chebyshev(z: Array, count: int) -> list[Array]:
    values = [jnp.ones_like(z), z]
    while len(values) < count:
        values.append(2 * z * values[-1] - values[-2])
    return values[:count]
