"""The plans along one line of a sweep.

A plan that starts from its neighbour's alone would miss a tipping point. So a stretch is only
filled in that way once full searches at its ends and its middle have found one branch:
no rival optimum, and a middle flow that lies midway. Any other stretch is halved.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfcp_compiler.planning.result import Plan

_BENT = 0.025
"""Half the distance at which a search takes two flows to be distinct."""
_MOMENTS = np.linspace(0, 1, 33)

Solve = Callable[[int, Plan | None, bool], Plan | None]
"""(row, a neighbour's plan, whether to search in full) -> its plan, or None if it failed."""


@dataclass
class Stretch:
    """Rows in the order of one parameter. The two at the ends are planned."""

    rows: np.ndarray
    positions: np.ndarray
    ends: tuple[Plan | None, Plan | None]

    def fill(self, solve: Solve) -> None:
        if len(self.rows) <= 2:
            return
        k, (first, last) = len(self.rows) // 2, self.ends
        middle = solve(self.rows[k], first or last, True)
        halves = [
            Stretch(self.rows[: k + 1], self.positions[: k + 1], (first, middle)),
            Stretch(self.rows[k:], self.positions[k:], (middle, last)),
        ]
        share = (self.positions[k] - self.positions[0]) / (np.ptp(self.positions) or 1)
        is_one = first and middle and last and _one_branch(first, middle, last, share)
        for half in halves:
            half.follow(solve) if is_one else half.fill(solve)

    def follow(self, solve: Solve) -> None:
        neighbour = self.ends[0]
        for row in self.rows[1:-1]:
            neighbour = solve(row, neighbour, False) or neighbour


def _one_branch(first: Plan, middle: Plan, last: Plan, share: float) -> bool:
    if any(x.other_costs or not x.settled for x in (first, middle, last)):
        return False
    a, b, c = map(_flow, (first, middle, last))
    travelled = sum(np.abs(x - x[:, :1]).sum() for x in (a, c))
    return bool(np.abs((1 - share) * a + share * c - b).sum() <= _BENT * travelled)


def _flow(plan: Plan) -> np.ndarray:
    times = plan.times[0] + np.ptp(plan.times) * _MOMENTS
    return np.array([np.interp(times, plan.times, x) for x in plan.laws.T])
