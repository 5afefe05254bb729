"""The form in which every equation hands its conditions to Gauss-Newton."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Row(NamedTuple):
    """level . phi + along . D phi (dt, dm) + offset = 0 at (t, m), and its weight.

    `level` and `along` have the shape of the network's output.
    """

    t: Any
    m: Any
    level: Any
    along: Any
    dt: Any
    dm: Any
    offset: Any
    weight: Any

    def misfit(self, output: Array, slope: Array) -> Array:
        """Of one row, from the output and its slope in the direction (dt, dm)."""
        return self.weight * (jnp.sum(self.level * output + self.along * slope) + self.offset)
