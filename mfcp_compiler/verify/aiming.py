"""The setting of the dials at which a flow just meets its targets."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy

from mfcp_compiler.flow.follow import Flow

_NEAR = 1e-5
"""As shares of its size, a bound is aimed at from this far within, and to within this."""
_ROUNDS = 3
_GIVE = 4.0
"""The slope of a miss beyond the end of its dial, which lets one root stand for every case."""


@dataclass
class Aiming:
    """A miss falls as its dial rises."""

    shoot: Callable[[np.ndarray], tuple[Flow, np.ndarray]]
    """From the dials: a flow, and by how much it misses each target."""
    signed: np.ndarray
    shots: dict[tuple, tuple[Flow, np.ndarray]] = field(default_factory=dict)

    def flows(self, dials: np.ndarray) -> list[Flow]:
        """All that were tried from this first guess, the best first.

        Powell's hybrid method moves all dials at once. Where it stalls, each is bracketed.
        """
        options = {"eps": 1e-5, "factor": 0.1, "xtol": 1e-8, "maxfev": 8 + 4 * len(dials)}
        for _ in range(_ROUNDS if len(dials) > 1 else 1):
            if self._unmet(dials).any():  # shifted, since its steps are shares of x
                found = scipy.optimize.root(
                    lambda x: self._extended(x - 2), dials + 2, options=options
                )
                dials = (found.x - 2).clip(0, 1)
            for k in range(len(dials)):
                dials = self._bracketed(dials, k)
        ranked = sorted(self.shots, key=self._rank)
        return [self.shots[key][0] for key in ranked]

    def _misses(self, dials: np.ndarray) -> np.ndarray:
        if (key := tuple(dials.round(12))) not in self.shots:
            self.shots[key] = self.shoot(dials)
        return np.nan_to_num(self.shots[key][1]) + _NEAR * ~self.signed

    def _unmet(self, dials: np.ndarray) -> np.ndarray:
        """The misses that turning a dial could still mend."""
        misses = self._misses(dials)
        at_its_end = np.where(misses > 0, dials >= 1, dials <= 0)
        return np.where(at_its_end | (np.abs(misses) <= _NEAR), 0, misses)

    def _extended(self, dials: np.ndarray) -> np.ndarray:
        inside = dials.clip(0, 1)
        return (self._misses(inside) - _GIVE * (dials - inside)) * self._unmet(inside).any()

    def _bracketed(self, dials: np.ndarray, k: int) -> np.ndarray:
        def turned(x: float) -> np.ndarray:
            return np.where(np.arange(len(dials)) == k, x, dials)

        def unmet(x: float) -> float:
            return self._unmet(turned(x))[k]

        if not (miss := unmet(dials[k])):
            return dials
        if miss * unmet(end := float(miss > 0)) >= 0:
            return turned(end)
        return turned(scipy.optimize.brentq(unmet, dials[k], end, xtol=1e-6))

    def _rank(self, key: tuple) -> tuple[float, bool, float]:
        """A miss may jump as a dial turns. Of the flows that meet the targets, the best aimed."""
        (flow, misses), dials = self.shots[key], np.array(key)
        over = np.where(self.signed, np.abs(misses) - _NEAR, misses).max()
        broken = max(over, 0) if np.isfinite(flow.cost) else np.inf
        return broken, bool(self._unmet(dials).any()), np.abs(dials - self.signed / 2).sum()
