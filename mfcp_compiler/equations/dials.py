"""The multipliers of final targets and budgets, as coordinates that no flow changes.

V is steep where a target can only just be met. At a fixed multiplier the target is only one more
terminal cost, and the value is smooth. Each multiplier is set by a dial in [0, 1].
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

_SWEEP = 9.0
"""Half way up, a multiplier is its stake, and at the top it is 90 times that."""


@dataclass(frozen=True, eq=False)
class Dials:
    stakes: np.ndarray
    """For each share of its size by which a target is missed."""
    bends: np.ndarray
    """The miss over which the slope of a target's cost changes."""
    signed: np.ndarray
    """An equality's multiplier has either sign, and is 0 in the middle."""

    def __len__(self) -> int:
        return len(self.stakes)

    def multipliers(self, dials: Any) -> Any:
        xp, turn = jnp if isinstance(dials, Array) else np, self.signed * 1.0
        return self.stakes * xp.sinh(_SWEEP * ((1 + turn) * dials - turn)) / np.sinh(_SWEEP / 2)

    def cost(self, dials: Array, misses: Array) -> Array:
        """An augmented Lagrangian's, whose slope runs from 0 to twice the multiplier.

        With no reward for a wide margin, a flow that only just meets the target can be best.
        """
        multipliers, x = self.multipliers(dials), misses / self.bends
        bent = self.bends * (jnp.logaddexp(x, -x) - np.log(2))
        return multipliers @ misses + self.swings(dials) @ bent

    def swings(self, dials: Array) -> Array:
        """How far the slope of each cost strays from its multiplier."""
        multipliers, least = self.multipliers(dials), self.stakes / np.sinh(_SWEEP / 2)
        return jnp.where(self.signed, jnp.hypot(multipliers, least), multipliers)

    def setting(self, multipliers: np.ndarray) -> np.ndarray:
        turned = np.arcsinh(multipliers / self.stakes * np.sinh(_SWEEP / 2)) / _SWEEP
        return (turned + self.signed) / (1 + self.signed)

    def unit(self, dials: Any) -> Any:
        """What costs are divided by, so that the value has one size at every setting."""
        return (1 + ((self.multipliers(dials) / self.stakes) ** 2).sum()) ** 0.5
