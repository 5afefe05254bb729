"""Interior-point solutions on ever finer meshes, and what each says of the limit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.barrier import Barrier, PrimalDual, Units
from mfcp_compiler.planning.interior_point import STIFF, Solved, solve
from mfcp_compiler.planning.shooting import Shooting, state_size

KEPT = 1e-7
"""The share of a bound by which a row may be broken in a flow that keeps it."""
_MOST_NUMBERS = 2**25
"""In the Hessians of all steps."""
_MOST_STEPS = 40_000
_NEWTON_STEPS = 200


@dataclass(frozen=True, eq=False)
class Optimum:
    """A local optimum on one mesh. Costs are in the barrier's units."""

    barrier: Barrier
    solved: Solved

    @property
    def problem(self) -> Shooting:
        return self.barrier.problem

    @property
    def point(self) -> np.ndarray:
        return self.solved.iterate.point

    @property
    def is_feasible(self) -> bool:
        return bool(self.barrier.broken(self.solved.values).max(initial=0) <= KEPT)

    @cached_property
    def multipliers(self) -> np.ndarray:
        return self.barrier.multipliers(self.solved.iterate.duals)

    @cached_property
    def finer(self) -> Shooting:
        return self.problem.corrected(self.point)

    @cached_property
    def limit(self) -> float:
        """The cost, less all that the mesh is known to add to first order."""
        if not self.is_feasible:
            return self.barrier.objective(self.solved.values)
        old, new = (self._priced(x.offsets) for x in (self.problem, self.finer))
        cost = self.solved.values.terms.sum() / self.barrier.units.cost
        return float(cost + np.sum(new - old - self.holding - self.caution))

    @cached_property
    def holding(self) -> np.ndarray:
        """What each step loses by holding a smooth control still."""
        problem, free = self.problem, self.point[:, self.barrier.n :]
        if problem.decisions is not None or not free.size:
            return np.zeros(len(free))
        return mesh.losses(problem.model, problem.nodes, free, np.abs(self.solved.curvature))

    @cached_property
    def switching(self) -> np.ndarray:
        """A bound on what each step loses where a control leaves a bound."""
        problem, barrier = self.problem, self.barrier
        lengths, (low, high, *_) = np.diff(problem.nodes), barrier.parts(self.solved.iterate.duals)
        if problem.decisions is not None:
            return 0 * lengths
        urge = np.diff((low - high) / lengths[:, None], axis=0)
        jump = np.diff(self.point[:, barrier.n :] / barrier.width, axis=0)
        smooth = ~np.isin(problem.nodes[1:-1], problem.model.jumps)
        between = smooth * np.abs(urge * jump).sum(axis=1) / np.diff(mesh.middles(problem.nodes))
        return (np.append(between, 0) + np.append(0, between)) * lengths**2 / 12

    @cached_property
    def caution(self) -> np.ndarray:
        """What each step pays for rows that bound a constraint from above."""
        problem, rows = self.problem, self.solved.values.rows
        always = len(problem.model.constraints.rows("cap", "resource"))
        cubics, prices = (
            x[:, : 4 * always].reshape(len(x), 4, always) for x in (rows, self.multipliers)
        )
        level = cubics.mean(axis=1, keepdims=True)
        if problem.decisions is not None:
            s = np.linspace(0, 1, 33)[:, None]
            basis = np.hstack([(1 - s) ** 3, 3 * s * (1 - s) ** 2, 3 * s**2 * (1 - s), s**3])
            level = (basis[None] @ cubics).max(axis=1, keepdims=True)
        return np.sum(prices * (cubics - level), axis=(1, 2))

    @cached_property
    def losses(self) -> np.ndarray:
        """Roughly, what each step leaves in the error of `limit`."""
        problem, free = self.problem, self.point[:, self.barrier.n :] / self.barrier.width
        stepping = np.abs(self._priced(self.finer.offsets))
        varying = np.zeros(len(free))
        if problem.decisions is None and free.size:
            weights = np.tile((problem.spans / problem.spans.sum())[:, None], free.shape[1])
            varying = mesh.losses(problem.model, problem.nodes, free, weights / free.shape[1])
        known = self.holding + np.abs(self.caution)
        return self.switching + known / 10 + stepping / 30 + varying / 300

    def _priced(self, offsets: tuple | None) -> np.ndarray:
        if offsets is None:
            return np.zeros(len(self.point))
        state, terms, rows = offsets[:3]
        moved = np.sum(self.solved.iterate.costates * state, axis=1)
        return (
            moved + terms.sum(axis=1) / self.barrier.units.cost + (self.multipliers * rows).sum(1)
        )


def most_steps(width: int) -> int:
    return min(_MOST_STEPS, _MOST_NUMBERS // width**2)


def first_optimum(problem: Shooting, point: np.ndarray, units: Units, gaps: tuple) -> Optimum:
    """From a flow, with the barrier going from the first of `gaps` down to the second."""
    barrier = Barrier(problem, units)
    return _steadied(barrier, barrier.started(point, gaps[0]), gaps)


def refined(old: Optimum, pieces: np.ndarray, gaps: tuple, **changes: object) -> Optimum:
    """With each step cut into so many pieces."""
    return _steadied(*_moved(old, pieces, gaps[0], changes), gaps)


def pieces_for(losses: np.ndarray, total: float, order: int = 2) -> np.ndarray:
    """The fewest that bring the losses down to `total`, if they fall with this power of a step."""
    need = losses ** (1 / (order + 1))
    return np.ceil(need * (need.sum() / total) ** (1 / order) - 0.2).clip(1, 8).astype(int)


def split(problem: Shooting, pieces: np.ndarray) -> Shooting:
    marks = np.append(0, np.cumsum(pieces))
    nodes = np.interp(np.arange(marks[-1] + 1), marks, problem.nodes)
    return replace(problem, nodes=nodes, offsets=None)


def require_room(steps: int, width: int) -> None:
    if steps > most_steps(width):
        raise ProblemError(
            f"this flow takes {steps:,} steps, and with constraints or `every` the limit for "
            f"{width} states and controls is {most_steps(width):,}. Its rates are too fast for "
            "the horizon, or its decisions too many."
        )


def _steadied(barrier: Barrier, iterate: PrimalDual, gaps: tuple) -> Optimum:
    """Wherever the search makes the flow stiff, its steps are cut."""
    gap = gaps[0]
    while True:
        found = Optimum(barrier, solve(barrier, iterate, gap, gaps[1], _NEWTON_STEPS))
        ratio, gap = found.solved.values.error_ratio, found.solved.gap
        if not STIFF < ratio.max() < np.inf:
            return found
        pieces = np.ceil(ratio / 1.1).clip(1, 8).astype(int)
        require_room(pieces.sum(), found.point.shape[1])
        barrier, iterate = _moved(found, pieces, gap, {})


def _moved(
    old: Optimum, pieces: np.ndarray, gap: float, changes: dict
) -> tuple[Barrier, PrimalDual]:
    problem, n = replace(split(old.problem, pieces), **changes), state_size(old.problem.model)
    point, costates, slacks, duals = (x.repeat(pieces, axis=0) for x in old.solved.iterate)
    first = np.append(0, np.cumsum(pieces))[:-1]
    place = np.arange(len(point)) - first.repeat(pieces)
    for k in range(1, pieces.max()):
        at = np.flatnonzero(place == k)
        point[at, :n] = problem.values(point).state[at - 1]
    after = old.solved.iterate.costates
    before = np.vstack([after[:1], after[:-1]]).repeat(pieces, axis=0)
    costates = before + ((place + 1) / pieces.repeat(pieces))[:, None] * (costates - before)
    barrier = Barrier(problem.corrected(point), old.barrier.units)
    duals = duals * barrier.weights / old.barrier.weights.repeat(pieces, axis=0)
    k, rows = 2 * barrier.width.size, len(problem.constraint_of)
    duals[:, k : k + rows] = _shared_out(old, problem, pieces) - barrier.least + 1e-300
    return barrier, barrier.started(point, gap, PrimalDual(point, costates, slacks, duals))


def _shared_out(old: Optimum, problem: Shooting, pieces: np.ndarray) -> np.ndarray:
    """Each constraint's multipliers in a step, spread evenly over the rows that replace them."""
    owns = problem.constraint_of[:, None] == np.arange(len(problem.model.constraints))[None]
    counts = np.add.reduceat(problem.counted * 1.0 @ owns, np.cumsum(pieces) - pieces)
    each = (old.multipliers @ owns / np.maximum(counts, 1)).repeat(pieces, axis=0)
    return each[:, problem.constraint_of] * problem.counted
