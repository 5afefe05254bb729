"""Moments of a law: sums over the states of smooth functions of each state's mass."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier

from mfcp_compiler.model import Graph

Pair = tuple[Array, Array]


class Pool:
    """Each mass is spread over overlapping bumps, and the bumps are summed within each class.

    The sums are then turned into cosine modes, damped as they get rougher. Mode 0 is the plain sum.
    """

    def __init__(self, classes: np.ndarray, bumps: int, smoothing: float) -> None:
        self.classes, self.count = classes, int(classes.max()) + 1
        k = np.arange(bumps)
        self.centres = (k - 1) / (bumps - 3)
        self.modes = np.cos(np.pi * np.outer(k + 0.5, k) / bumps) / (1 + k[None] / 4) ** smoothing

    def __call__(self, m: Array, other: Array) -> Pair:
        """The moments weighted by mass, (classes, modes), and by `other` over all states."""
        by_mass, by_other = _bump_sums(self, jnp.stack([m, other]))
        return by_mass @ self.modes, by_other @ self.modes

    def warp(self, m: Array) -> Array:
        """[0, 1] onto itself, linear below the mean mass and logarithmic above."""
        return jnp.log1p(len(self.classes) * m) / np.log1p(len(self.classes))

    def bumps(self, m: Array) -> Pair:
        """Each bump at each mass, and its derivative, both (bumps, d)."""
        variance = (self.centres[1] - self.centres[0]) ** 2
        x, slope = optimization_barrier(jax.jvp(self.warp, (m,), (jnp.ones_like(m),)))
        centres = self.centres[:, None]
        bumps = optimization_barrier(jnp.exp((x[None] - centres) ** 2 * (-0.5 / variance)))
        share = optimization_barrier(1 / bumps.sum(axis=0))
        mean = (bumps * centres).sum(axis=0) * share
        bumps = bumps * share[None]
        return bumps, bumps * (centres - mean[None]) * (slope / variance)[None]

    def sums(self, by_mass: Array, by_other: Array) -> Pair:
        """Two arrays (bumps, d), summed within each class and over all states."""
        d = len(self.classes)
        within = by_mass if self.count == d else by_mass @ np.eye(self.count)[self.classes]
        return within.T, by_other @ np.ones(d)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bump_sums(pool: Pool, weights: Array) -> Pair:
    m, other = weights
    bumps = pool.bumps(m)[0]
    return pool.sums(m[None] * bumps, other[None] * bumps)


@_bump_sums.defjvp
def _bump_sums_jvp(pool: Pool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    """The automatic derivative is several times slower."""
    (m, other), (dm, d_other) = primals[0], tangents[0]
    bumps, slopes = pool.bumps(m)
    return pool.sums(m[None] * bumps, other[None] * bumps), pool.sums(
        dm[None] * (bumps + m[None] * slopes), d_other[None] * bumps + (other * dm)[None] * slopes
    )


def diffusions(graph: Graph, m: Array) -> Iterator[Array]:
    """The law after 1, 2, 4 and 8 steps of a lazy walk: its moments tell how mass is bunched."""
    degree = np.bincount(graph.source, minlength=len(m)).max()
    rates = graph.unlisted(jnp.full(len(graph.source), 0.5 / degree))
    for steps in (1, 1, 2, 4):
        for _ in range(steps):
            m = m + graph.drift(m, rates)
        yield m
