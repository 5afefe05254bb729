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
_SHORT = 0.3
"""The share of a slack that is left where a step would take more than all of it."""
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

    def output_weights(self, iterate: PrimalDual) -> np.ndarray:
        """Of each step's state, cost and rows in the Lagrangian."""
        cost = np.full((len(iterate.point), 1), 1 / self.units.cost)
        return np.hstack([iterate.costates, cost, self.multipliers(iterate.duals)])

    def rows(self, values: Step) -> np.ndarray:
        return np.where(self.problem.counted, values.rows, self.idle)

    def started(
        self, point: np.ndarray, gap: float, before: PrimalDual | None = None
    ) -> PrimalDual:
        """Near the central path. `before` gives the costates, and the rows' multipliers."""
        targets, rows = gap * self.weights, self.rows(self.problem.values(point))
        target, equal = self.parts(targets)[2], self.least < 0
        if before is None:
            multipliers = np.where(equal, 0, target / np.maximum(np.abs(rows), 0.1))
            return self._paired(point, 0 * point[:, : self.n], multipliers, targets)
        known = self.multipliers(before.duals).clip(-0.99 * PENALTY, 0.99 * PENALTY)
        slack = np.maximum(target / (np.abs(known) + target), -rows)
        found = self._paired(
            point, before.costates, np.where(equal, known, target / slack), targets
        )
        room = self.parts(found.slacks)[2]
        room[:] = np.where(equal | (known > PENALTY / 2), room, np.maximum(room, rows))
        return found

    def moved(
        self,
        old: PrimalDual,
        values: Step,
        move: PrimalDual,
        length: float,
        dual: float,
        gap: float,
    ) -> PrimalDual:
        """No slack, dual or mass falls below a small share of what it was."""
        n, d, k = self.n, self.problem.model.size, self.width.size
        point, ds, dz = old.point + length * move.point, length * move.slacks, dual * move.duals
        for change, room in ((ds, old.slacks), (dz, old.duals)):
            floor = -np.where(change < -room, 1 - _SHORT, 0.995) * room
            np.maximum(change, floor, out=change)
        for low, high in (self.parts(ds)[:2], self.parts(dz)[2:]):  # each such pair has a fixed sum
            low[:] = np.where(np.abs(low) < np.abs(high), low, -high)
            high[:] = -low
        point[:, n:] = (old.point[:, n:] + ds[:, :k] * self.width).clip(self.lower, self.upper)
        masses = old.point[1:, :d]
        floor = np.where((masses > 0) & (values.state[:-1, :d] > 0), masses / 20, -np.inf)
        np.maximum(point[1:, :d], floor, out=point[1:, :d])
        slacks, duals = old.slacks + ds, old.duals + dz
        centred = (gap * self.weights / slacks)[:, : 2 * k]
        duals[:, : 2 * k] = duals[:, : 2 * k].clip(centred / 1e8, centred * 1e8)
        return PrimalDual(point, old.costates + length * move.costates, slacks, duals)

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

    def holds(self, iterate: PrimalDual, values: Step) -> bool:
        slack, excess = self.parts(iterate.slacks)[2:]
        over = self.rows(values) - excess + slack * (self.least < 0)
        defects = np.abs(values.state[:-1] - iterate.point[1:, : self.n]) @ (1 / self.units.states)
        return bool(max(over.max(initial=0), defects.sum()) < 1e-8)

    def merits(self, iterate: PrimalDual, values: Step, gap: float) -> tuple[float, float]:
        """How far the equations are from holding, and the objective with its barrier."""
        low, _, slack, excess = self.parts(iterate.slacks)
        defects = np.abs(values.state[:-1] - iterate.point[1:, : self.n]) @ (1 / self.units.states)
        missed = np.abs(self.rows(values) + slack - excess) * self.parts(self.weights)[2]
        barrier = np.vdot(self.tilt, low) - np.vdot(self.weights, np.log(iterate.slacks))
        penalty = PENALTY * excess.sum() - (self.least * slack).sum()
        cost = values.terms.sum() / self.units.cost
        return defects.sum() + missed.sum(), cost + penalty + gap * barrier
