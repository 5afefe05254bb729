"""The box that the controls lie in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class ControlSet:
    lower: np.ndarray
    upper: np.ndarray
    ample: np.ndarray | float
    """The width that stands in for an endless range."""

    def project(self, u: np.ndarray | float) -> np.ndarray:
        return np.clip(u, self.lower, self.upper)

    @cached_property
    def width(self) -> np.ndarray:
        return np.where(np.isfinite(self.upper - self.lower), self.upper - self.lower, self.ample)

    def sample(self, shares: np.ndarray | float) -> np.ndarray:
        """The controls at these shares, from 0 to 1, of a finite window on the box."""
        endless = np.where(np.isfinite(self.upper), self.upper - self.ample, -self.ample / 2)
        return self.project(
            np.where(self.lower > -np.inf, self.lower, endless) + shares * self.width
        )
