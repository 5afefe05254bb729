"""A shooting problem with its bounds and constraints as barrier terms.

Each row is elastic: it may be broken at the price `PENALTY`. So a rollout is always a way back to
feasibility, and a problem that no flow can satisfy ends at its least violation.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mfcp_compiler.planning.shooting import Shooting, Step, free_controls, state_size

PENALTY = 1e4
"""In units of the cost's size, for each share of a bound."""
_FAR = 1e6
"""In widths, the stand-in for an infinite bound."""


class Units(NamedTuple):
    """What one search measures in."""

    cost: float
    states: np.ndarray
    centre: np.ndarray
    """The free controls that the barrier draws towards."""


class PrimalDual(NamedTuple):
    """One row for each step. The pairs are for lower bounds, upper bounds, slacks and excesses."""

    point: np.ndarray
    costates: np.ndarray  # after each step
    slacks: np.ndarray
    duals: np.ndarray


class Barrier:
    def __init__(self, problem: Shooting, units: Units) -> None:
        self.problem, self.units, model = problem, units, problem.model
        free, self.n = free_controls(model), state_size(model)
        self.width = model.control_set.width.ravel()[None, free]
        self.lower = np.maximum(model.lower.ravel()[free], units.centre - _FAR * self.width)
        self.upper = np.minimum(model.upper.ravel()[free], units.centre + _FAR * self.width)
        equal = model.constraints.equal[None, problem.constraint_of]
        self.least = -PENALTY * equal
        """The lowest that each row's multiplier can be."""
        self.idle = equal - 1.0
        """What a row that does not count is taken to be."""

    @cached_property
    def weights(self) -> np.ndarray:
        """Each pair's share of the barrier. It goes by time, so one path serves every mesh."""
        problem, rows = self.problem, len(self.problem.constraint_of)
        shares = problem.spans / problem.spans.sum()
        weights = np.tile(shares[:, None], 2 * (self.width.size + rows))
        final = rows - 4 * len(problem.model.constraints.rows("cap", "resource"))
        for end in (-rows, weights.shape[1]) if final else ():
            weights[-1, end - final : end] = 1
        return weights / (self.width.size + len(problem.model.constraints) or 1)

    def parts(self, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
        k, rows = self.width.size, self.least.size
        return (
            pairs[:, :k],
            pairs[:, k : 2 * k],
            pairs[:, 2 * k : 2 * k + rows],
            pairs[:, 2 * k + rows :],
        )

    def multipliers(self, duals: np.ndarray) -> np.ndarray:
        return (self.parts(duals)[2] + self.least) * self.problem.counted

    def rows(self, values: Step) -> np.ndarray:
        return np.where(self.problem.counted, values.rows, self.idle)

    def broken(self, values: Step) -> np.ndarray:
        rows = self.rows(values)
        return np.where(self.least < 0, np.abs(rows), np.maximum(rows, 0))

    def objective(self, values: Step) -> float:
        return float(values.terms.sum() / self.units.cost + PENALTY * self.broken(values).sum())

    def started(self, point: np.ndarray, gap: float, warm: PrimalDual | None = None) -> PrimalDual:
        """Near the central path. A `warm` iterate says which pairs are to stay at their bounds."""
        targets, n, width = gap * self.weights, self.n, self.width
        if warm is None:
            rows, costates = self.rows(self.problem.values(point)), 0 * point[:, :n]
            pushed = np.maximum(np.abs(rows), 0.1)
            multipliers = np.where(self.least < 0, 0, self.parts(targets)[2] / pushed)
            return self._paired(point, costates, multipliers, targets)
        room = np.minimum(targets / warm.duals, np.sqrt(gap) / 3)
        low, high, slack, _ = self.parts(room)
        margin = np.minimum(width, self.upper - self.lower) / 3
        low, high = np.minimum(low * width, margin), np.minimum(high * width, margin)
        point = np.hstack([point[:, :n], point[:, n:].clip(self.lower + low, self.upper - high)])
        point[:, n:] = point[self.problem.deciders, n:]
        slack = np.maximum(slack, -self.rows(self.problem.values(point)))
        before = (self.parts(warm.duals)[2] + self.least).clip(-0.99 * PENALTY, 0.99 * PENALTY)
        multipliers = np.where(self.least < 0, before, self.parts(targets)[2] / slack)
        return self._paired(point, warm.costates, multipliers, targets)

    def restored(self, iterate: PrimalDual, gap: float) -> PrimalDual:
        """With the states rolled out, and each row's pair at its best for that flow."""
        point, targets = iterate.point.copy(), gap * self.weights
        values = self.problem.values(point, chained=True)
        point[1:, : self.n] = values.state[:-1]
        rows, target = self.rows(values), self.parts(targets)[2]
        reach = PENALTY - self.least
        root = np.hypot(reach * rows, 2 * target) + reach * np.abs(rows)
        near = reach * 2 * target / (root + 2 * target)
        below = np.where(rows < 0, near, reach - np.maximum(near, 1e-12 * reach))
        return self._paired(point, iterate.costates, below + self.least, targets)

    def _paired(
        self, point: np.ndarray, costates: np.ndarray, multipliers: np.ndarray, targets: np.ndarray
    ) -> PrimalDual:
        free, k = point[:, self.n :], 2 * self.width.size
        room = np.hstack([(free - self.lower) / self.width, (self.upper - free) / self.width])
        room, multipliers = np.maximum(room, 1e-100), np.minimum(multipliers, PENALTY * (1 - 1e-12))
        of_rows = np.hstack([multipliers - self.least, PENALTY - multipliers]) + 1e-300
        slacks = np.hstack([room, targets[:, k:] / of_rows])
        return PrimalDual(point, costates, slacks, np.hstack([targets[:, :k] / room, of_rows]))

    @cached_property
    def tilt(self) -> np.ndarray:
        """The slope, for each width, that puts the barrier's least at the centre."""
        centre = self.units.centre[None]
        slope = self.width / (centre - self.lower) - self.width / (self.upper - centre)
        return self.parts(self.weights)[0] * slope

    def merits(self, iterate: PrimalDual, values: Step, gap: float) -> tuple[float, float]:
        """How far the equations are from holding, and the objective with its barrier."""
        low, _, slack, excess = self.parts(iterate.slacks)
        defects = np.abs(values.state[:-1] - iterate.point[1:, : self.n]) @ (1 / self.units.states)
        missed = np.abs(self.rows(values) + slack - excess) * self.parts(self.weights)[2]
        barrier = np.vdot(self.tilt, low) - np.vdot(self.weights, np.log(iterate.slacks))
        penalty = PENALTY * excess.sum() - (self.least * slack).sum()
        cost = values.terms.sum() / self.units.cost
        return defects.sum() + missed.sum(), cost + penalty + gap * barrier
