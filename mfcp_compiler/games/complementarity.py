"""Controls that lie in a box, each held at a bound only while a force presses it there.

These are the conditions of a primal-dual interior-point method. An array v, (cells, 3, n), holds
each control as a share of its range, and then the multipliers of its two bounds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_SIDES = np.array([[1.0], [-1.0]])
_KEPT = 0.01
"""The least share of its size that one move leaves of a slack or a multiplier."""
_INSIDE = 0.05


@dataclass(frozen=True, eq=False)
class Complementarity:
    bounds: np.ndarray  # (2, n), which may be infinite
    width: np.ndarray  # (n,)

    def controls(self, v: np.ndarray) -> np.ndarray:
        return (self.width * v[:, 0]).clip(*self.bounds)

    def centred(self, controls: np.ndarray, barrier: float) -> np.ndarray:
        """v for controls (cells, n), which are moved off their bounds."""
        shares = (controls / self.width).clip(*(self.bounds / self.width + _INSIDE * _SIDES))
        v = np.repeat(shares[:, None], 3, axis=1)
        v[:, 1:] = barrier * self._is_bounded / self._slack(v)
        return v

    def pull(self, v: np.ndarray) -> np.ndarray:
        """The force that the multipliers balance."""
        return v[:, 1] - v[:, 2]

    def rows(self, v: np.ndarray, force: np.ndarray, barrier: float) -> np.ndarray:
        """Zero at a solution. Like v, (cells, 3, n)."""
        products = self._slack(v) * v[:, 1:] - barrier * self._is_bounded
        return np.concatenate([(force - self.pull(v))[:, None], products], axis=1)

    def stiffness(self, v: np.ndarray) -> np.ndarray:
        """The slope of the first row in its own control, once the multipliers are eliminated."""
        return (v[:, 1:] / self._slack(v)).sum(axis=1)

    def condensed(self, v: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The first row, once the multipliers are eliminated."""
        return rows[:, 0] + (_SIDES * rows[:, 1:] / self._slack(v)).sum(axis=1)

    def completed(self, v: np.ndarray, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Newton's move of v, from that of the controls."""
        multipliers = -(rows[:, 1:] + _SIDES * v[:, 1:] * shares[:, None]) / self._slack(v)
        return np.concatenate([shares[:, None], multipliers], axis=1)

    def longest(self, v: np.ndarray, move: np.ndarray) -> float:
        """The share of a move, at most 1, that keeps inside."""
        falls = -np.minimum(
            _SIDES * move[:, :1] / self._slack(v), move[:, 1:] / (v[:, 1:] + 1e-300)
        )
        return 1 / max(1, falls.max(initial=0, where=self._is_bounded) / (1 - _KEPT))

    def kept_inside(self, v: np.ndarray, new: np.ndarray) -> np.ndarray:
        """`new`, with each entry that strays cut back."""
        reach = v[:, :1] - _SIDES * (1 - _KEPT) * np.where(self._is_bounded, self._slack(v), np.inf)
        shares = new[:, :1].clip(reach[:, :1], reach[:, 1:])
        return np.concatenate([shares, np.maximum(new[:, 1:], _KEPT * v[:, 1:])], axis=1)

    @cached_property
    def _is_bounded(self) -> np.ndarray:
        return np.isfinite(self.bounds)

    def _slack(self, v: np.ndarray) -> np.ndarray:
        return np.where(self._is_bounded, _SIDES * (v[:, :1] - self.bounds / self.width), 1)
