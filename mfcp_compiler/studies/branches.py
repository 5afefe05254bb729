"""The order in which a sweep's rows are planned, and where each starts from.

A plan that starts from its neighbour's alone would miss a tipping point. So a stretch is only
filled in that way once full searches at its ends and its middle have found one branch: no rival
optimum, and a middle flow that lies midway. Any other stretch is halved.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mfcp_compiler.planning.result import Plan
from mfcp_compiler.tables.scenarios import Scenarios

_LONGEST = 1 / 4
"""Of a line, the share that one middle may speak for."""
_BENT = 0.025
"""Half the distance at which a search takes two flows to be distinct."""
_MOMENTS = np.linspace(0, 1, 33)

Solve = Callable[[int, Plan | None, bool], Plan | None]
"""(row, a neighbour's plan, whether to search in full) -> its plan, or None if it failed."""


class Task(Protocol):
    def __call__(self, solve: Solve) -> list[Task]:
        """Plans some rows, and returns what is left to do."""


def tasks_of(scenarios: Scenarios) -> Iterator[Task]:
    """A grid's lines run along its longest axis. Other scenarios are each searched in full."""
    numbers, shape = np.arange(len(scenarios.values)), scenarios.shape
    if shape is None:
        yield from (_Line(row, np.zeros(1)) for row in numbers[:, None])
        return
    axis = int(np.argmax(shape))
    for rows in np.moveaxis(numbers.reshape(shape), axis, -1).reshape(-1, shape[axis]):
        rows = rows[np.argsort(scenarios.values[rows, axis], kind="stable")]
        yield _Line(rows, scenarios.values[rows, axis])


@dataclass(frozen=True)
class _Line:
    """Rows in the order of one parameter."""

    rows: np.ndarray
    positions: np.ndarray

    def __call__(self, solve: Solve) -> list[Task]:
        first, *last = (solve(row, None, True) for row in dict.fromkeys(self.rows[[0, -1]]))
        longest = _LONGEST * len(self.rows) + 2
        return [_Stretch(self.rows, self.positions, (first, x), longest) for x in last]


@dataclass(frozen=True)
class _Stretch(_Line):
    ends: tuple[Plan | None, Plan | None]
    longest: float
    is_one_branch: bool = False

    def __call__(self, solve: Solve) -> list[Task]:
        (first, last), k = self.ends, len(self.rows) // 2
        if self.is_one_branch or len(self.rows) <= 2:
            for row in self.rows[1:-1]:
                first = solve(row, first, False) or first
            return []
        middle = solve(self.rows[k], first or last, True)
        share = (self.positions[k] - self.positions[0]) / (np.ptp(self.positions) or 1)
        is_one = len(self.rows) <= self.longest and _one_branch(first, middle, last, share)
        return [
            replace(
                self, rows=self.rows[x], positions=self.positions[x], ends=y, is_one_branch=is_one
            )
            for x, y in ((slice(k + 1), (first, middle)), (slice(k, None), (middle, last)))
        ]


def _one_branch(first: Plan | None, middle: Plan | None, last: Plan | None, share: float) -> bool:
    plans = [x for x in (first, middle, last) if x and x.settled and not x.other_costs]
    if len(plans) < 3:
        return False
    a, b, c = map(_flow, plans)
    travelled = sum(np.abs(x - x[:, :1]).sum() for x in (a, c))
    return bool(np.abs((1 - share) * a + share * c - b).sum() <= _BENT * travelled + 1e-12)


def _flow(plan: Plan) -> np.ndarray:
    times = plan.times[0] + np.ptp(plan.times) * _MOMENTS
    return np.array([np.interp(times, plan.times, x) for x in plan.laws.T])
