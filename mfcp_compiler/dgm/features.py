"""What the default network sees of a point: the time, and functions of the masses."""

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


def growths(left: Array, horizon: float, discount: float, dtype: Any) -> Array:
    """What a steady cost adds up to over the time left, times a few waves over [0, T]."""
    share = left / horizon
    paid = jnp.expm1(-discount * left) / np.expm1(-discount * horizon) if discount else share
    waves = _chebyshev((2 * share - 1).astype(dtype), 4)
    return paid.astype(dtype) * jnp.stack(waves) / np.arange(1, 5, dtype=dtype) ** 2


def outlook(t: Array, times: np.ndarray, parabolas: np.ndarray, dtype: Any) -> Array:
    """A parabola on each cell of `times`, in the share of the cell that has passed."""
    k = jnp.searchsorted(times[1:-1], t, side="right", method="scan_unrolled")
    cell = jnp.asarray(np.column_stack([times[:-1], 1 / np.diff(times)]))[k]
    s, (a, b, c) = ((t - cell[0]) * cell[1]).astype(dtype), jnp.asarray(parabolas)[k].astype(dtype)
    return a + s * (b + s * c)


def kink_powers(x: Array) -> Array:
    """Powers 3/2 and 2 of a distance on each side of a plane.

    V has the first where flows slide along a kink in the cost, and the second where they cross it.
    """
    r = jnp.sqrt(x * x + 1e-6)
    return jnp.concatenate([(r + side * x) * y for side in (1, -1) for y in (jnp.sqrt(r), r)])


def root(ratio: Any) -> Any:
    """Linear in a mass below its even share, and like its square root above."""
    return (
        (ratio + 0.25) ** 0.5 - 0.5
        if isinstance(ratio, np.ndarray)
        else jnp.sqrt(ratio + 0.25) - 0.5
    )


def waves_in_mass(count: int, m: Array, even: Any, top: Any) -> Array:
    """The Chebyshev polynomials T_k(z), (count, d). z is `root(m / even)` over `top`."""
    return jnp.stack(_chebyshev(2 * root(m / even) / top - 1, count))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def modes(count: int, m: Array, even: Array, top: Array) -> Array:
    """m times each of `waves_in_mass`."""
    return m[None] * waves_in_mass(count, m, even, top)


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


def around_tips(offsets: Array) -> tuple[Array, Array]:
    """From the tips of cones, (k, d): where the law lies, and functions of its distance.

    Near a tip V is the distance times a function of the direction.
    """
    distance = jnp.sqrt(jnp.sum(offsets**2, axis=1, keepdims=True) + 1e-9)
    bearings = [offsets / (distance + 0.02), jnp.log(distance + 0.003) / 2 + 1]
    distances = [3 * distance, 0.3 * distance / (distance + 0.05)]
    return jnp.hstack(bearings).ravel(), jnp.hstack(distances).ravel()
