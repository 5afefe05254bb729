"""Interior-point solutions on ever finer meshes, and what each says of the limit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.barrier import PENALTY, Barrier, PrimalDual, Units
from mfcp_compiler.planning.interior_point import STIFF, Centred, Gaps, Solved, solve
from mfcp_compiler.planning.shooting import Shooting

SLACK = 1e-7
"""The share of a bound by which a row may be broken in a flow that keeps it."""
ROUGH_SLACK = 1e-5
"""The most that is put down to a rough search, or to rounding in a start."""
_MOST_NUMBERS = 2**25
"""In the Hessians of all steps."""
_MOST_STEPS = 40_000
_RESTORATIONS = 4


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
    def value(self) -> float:
        """`limit`, in the problem's own unit."""
        return self.limit * self.barrier.units.cost

    @property
    def size(self) -> float:
        """Of the cost's parts, but never 0, nor a constant far above what decisions change."""
        whole = np.abs(self.solved.values.terms).sum()
        return float(np.clip(whole / self.barrier.units.cost, 1e-4, 10))

    @property
    def is_feasible(self) -> bool:
        return bool(self.excess.max(initial=0) <= SLACK + min(self.solved.gap / 100, ROUGH_SLACK))

    @property
    def excess(self) -> np.ndarray:
        """By how much each row is broken at the price `PENALTY`."""
        _, _, slack, excess = self.barrier.parts(self.solved.iterate.slacks)
        return excess + slack * (self.barrier.least < 0)

    @cached_property
    def multipliers(self) -> np.ndarray:
        return self.barrier.multipliers(self.solved.iterate.duals)

    @cached_property
    def finer(self) -> Shooting:
        return self.problem.corrected(self.point)

    @cached_property
    def limit(self) -> float:
        """The cost, less all that the mesh is known to add to first order."""
        old, new = (self._priced(x.offsets) for x in (self.problem, self.finer))
        cost = self.solved.values.terms.sum() / self.barrier.units.cost
        if not self.is_feasible:
            return float(cost + PENALTY * self.excess.max())
        return float(
            cost - self.clearance + np.sum(new - old + self.timing - self.holding - self.caution)
        )

    @property
    def clearance(self) -> float:
        """What the barrier still adds, from the cost's slope along the central path."""
        gap, _, cost = self.solved.path[-1] if self.solved.path else (0.0, None, 0.0)
        wider = [x for x in self.solved.path if x.gap > 2 * gap]
        return (
            gap * float(np.clip((wider[-1].cost - cost) / (wider[-1].gap - gap), 0, 4))
            if wider
            else 0.0
        )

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
        problem = self.problem
        cubics, prices = problem.cubics(self.solved.values.rows), problem.cubics(self.multipliers)
        level = cubics.mean(axis=1, keepdims=True)
        if problem.decisions is not None:
            s = np.linspace(0, 1, 33)[:, None]
            basis = np.hstack([(1 - s) ** 3, 3 * s * (1 - s) ** 2, 3 * s**2 * (1 - s), s**3])
            level = (basis[None] @ cubics).max(axis=1, keepdims=True)
        return np.sum(prices * (cubics - level), axis=(1, 2))

    @cached_property
    def timing(self) -> np.ndarray:
        """What each step gains by using more of a resource while that is dear, and less after."""
        problem, sides = self.problem, self.solved.values.sides
        model, lengths = problem.model, np.diff(problem.nodes)
        if not (problem.averaged and len(rows := model.constraints.rows("resource"))):
            return 0 * lengths
        excess = (sides[:, :, 0] - sides[:, :, 1]) * (
            model.constraints.orientation / model.constraint_sizes
        )
        prices = (
            self.multipliers @ (problem.constraint_of[:, None] == rows[None]) / lengths[:, None]
        )
        smooth = ~np.isin(problem.nodes[1:-1], model.jumps)
        spans = np.pad(smooth * np.diff(mesh.middles(problem.nodes)), 1)
        rises = np.pad(smooth[:, None] * np.diff(prices, axis=0), ((1, 1), (0, 0)))
        slopes = (rises[1:] + rises[:-1]) / (spans[1:] + spans[:-1] + 1e-300)[:, None]
        return np.sum(slopes * (excess[:, 3] - excess[:, 0])[:, rows], axis=1) * lengths**2 / 12

    @cached_property
    def losses(self) -> np.ndarray:
        """Roughly, what each step leaves in the error of `limit`."""
        problem, free = self.problem, self.point[:, self.barrier.n :] / self.barrier.width
        stepping = np.abs(self._priced(self.finer.offsets))
        varying = np.zeros(len(free))
        if problem.decisions is None and free.size:
            weights = np.tile((problem.spans / problem.spans.sum())[:, None], free.shape[1])
            varying = mesh.losses(problem.model, problem.nodes, free, weights / free.shape[1])
        known = self.holding + np.abs(self.caution) + np.abs(self.timing)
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


def unsolved(problem: Shooting, point: np.ndarray, units: Units, gap: float) -> Optimum:
    """A flow that a search starts from, with this barrier."""
    barrier = Barrier(problem, units)
    iterate, flat = barrier.started(point, gap), 0 * point[:, barrier.n :]
    return Optimum(barrier, Solved(iterate, problem.values(point), flat, gap, False, []))


def optimised(start: Optimum, gaps: Gaps) -> Optimum:
    return _steadied(start.barrier, start.solved.iterate, gaps, _RESTORATIONS)


def refined(old: Optimum, pieces: np.ndarray, gaps: Gaps, **changes: object) -> Optimum:
    """With each step cut into so many pieces.

    If a step fails, it begins again from higher up the old path. To restore a flow that is a hair
    past a cap would price that hair at `PENALTY`, and lose all that was known.
    """
    passed = old.solved.path or [Centred(old.solved.gap, old.solved.iterate, np.nan)]
    for wider, restorations in ((1, 0), (10, 0), (100, 0), (100, _RESTORATIONS)):
        gap, iterate, _ = min(passed, key=lambda x: abs(np.log(x.gap / (wider * gaps.first))))
        gap = gap if wider == 1 else max(gap, min(wider * gaps.first, 1e-2))
        start = _moved(old.barrier, iterate, pieces, gap, changes)
        found = _steadied(*start, gaps._replace(first=gap, last=min(gap, gaps.last)), restorations)
        if not found.solved.failed:
            break
    return found


def pieces_for(losses: np.ndarray, total: float, order: int = 2) -> np.ndarray:
    """The fewest that bring the losses down to `total`, if they fall with this power of a step."""
    need, total = (losses + 1e-300) ** (1 / (order + 1)), total + 1e-300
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


def _steadied(barrier: Barrier, iterate: PrimalDual, gaps: Gaps, restorations: int) -> Optimum:
    """Wherever the search makes the flow stiff, its steps are cut."""
    while True:
        found = Optimum(barrier, solve(barrier, iterate, gaps, restorations))
        ratio, gaps = found.solved.values.error_ratio, gaps._replace(first=found.solved.gap)
        if not STIFF < ratio.max() < np.inf:
            return found
        pieces = np.ceil(ratio / 1.1).clip(1, 8).astype(int)
        require_room(pieces.sum(), found.point.shape[1])
        barrier, iterate = _moved(barrier, found.solved.iterate, pieces, gaps.first, {})


def _moved(
    old: Barrier, iterate: PrimalDual, pieces: np.ndarray, gap: float, changes: dict
) -> tuple[Barrier, PrimalDual]:
    """The iterate on the finer mesh. Each new state is stepped to from the node before it."""
    problem, n = replace(split(old.problem, pieces), **changes), old.n
    point, costates, slacks, duals = (x.repeat(pieces, axis=0) for x in iterate)
    firsts = np.cumsum(pieces) - pieces
    place, count = np.arange(len(point)) - firsts.repeat(pieces), pieces.repeat(pieces)
    if problem.decisions is None:
        slopes = _limited_slopes(old.problem.nodes, iterate.point[:, n:]).repeat(pieces, axis=0)
        point[:, n:] += ((place + 0.5) / count - 0.5)[:, None] * slopes
    for k in range(1, pieces.max()):
        at = np.flatnonzero(place == k)
        point[at, :n] = problem.values(point).state[at - 1]
    before = np.vstack([iterate.costates[:1], iterate.costates[:-1]]).repeat(pieces, axis=0)
    costates = before + ((place + 1) / count)[:, None] * (costates - before)
    barrier = Barrier(problem.corrected(point), old.units)
    owns = problem.constraint_of[:, None] == np.arange(len(problem.model.constraints))[None]
    rows = np.maximum(np.add.reduceat(problem.counted * 1.0 @ owns, firsts), 1)
    each = (old.multipliers(iterate.duals) @ owns / rows).repeat(pieces, axis=0)
    barrier.parts(duals)[2][:] = each[:, problem.constraint_of] - barrier.least
    return barrier, barrier.started(point, gap, PrimalDual(point, costates, slacks, duals))


def _limited_slopes(nodes: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Each control's change over its step, by the minmod rule, which makes no new extreme."""
    slopes = np.pad(
        np.diff(controls, axis=0) / np.diff(mesh.middles(nodes))[:, None], ((1, 1), (0, 0))
    )
    least = np.minimum(np.abs(slopes[1:]), np.abs(slopes[:-1]))
    return np.sign(slopes[1:]) * least * (slopes[1:] * slopes[:-1] > 0) * np.diff(nodes)[:, None]
