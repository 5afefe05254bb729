"""The optimal flow within constraints, or with each decision held for a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.planning import adaptation, mesh
from mfcp_compiler.planning.adaptation import (
    Optimum,
    optimised,
    pieces_for,
    refined,
    unsolved,
)
from mfcp_compiler.planning.barrier import Units
from mfcp_compiler.planning.guesses import inner_controls, no_finite_cost
from mfcp_compiler.planning.interior_point import Gaps
from mfcp_compiler.planning.listing import listed, plan_of
from mfcp_compiler.planning.result import Guess, Plan
from mfcp_compiler.planning.shooting import Shooting, Step, free_controls, state_size
from mfcp_compiler.planning.watch import STOPS, Watch

MOST_WIDTH = 600
"""States and free controls together."""
_CELLS = 32
_LEVELS = 8
_value = attrgetter("value")
_COLD, _WARM, _COARSE = 0.1, 1e-3, 3e-5
"""The barrier at a plain start and at a guess, and where local optima are compared."""
_BLURS = 3e-2, 1 / 30
"""Of a kink or a step in m: on the first mesh, and from each mesh to the next."""


@dataclass
class ConstrainedSearch:
    model: Model
    t: float
    m: np.ndarray
    left: np.ndarray
    every: float | None
    tolerance: float
    found: list[Optimum] = field(default_factory=list)
    """The best so far, on each mesh."""
    others: list[float] = field(default_factory=list)

    def plan(self, guess: Guess | None, starts: int, lists: bool, watch: Watch | None) -> Plan:
        width = state_size(self.model) + len(free_controls(self.model))
        if width > MOST_WIDTH:
            raise ProblemError(
                f"with constraints or `every`, a plan takes at most {MOST_WIDTH} states and "
                f"controls together, and this problem has {width:,}."
            )
        stopped = ""
        try:
            self._search(guess, starts)
            shown = listed(self.found[-1], self.tolerance) if lists else self.found[-1]
        except STOPS as stop:
            if watch is None or not self.found:
                raise
            stopped, watch.seconds, shown = watch.why(stop), None, self.found[-1]
            shown = listed(shown, 1e-3, in_haste=True) if shown.solved.converged else shown
        best, unit = self.found[-1], shown.barrier.units.cost
        error = _error(self.found) * unit if self.found[1:] else _doubt(best)
        plan = plan_of(best, shown, error if best.solved.path else np.inf, self.tolerance, stopped)
        return replace(plan, other_costs=tuple(self.others))

    def _search(self, guess: Guess | None, starts: int) -> None:
        """From each start on a coarse mesh. Then those that may prove best are refined."""
        rivals: list[Optimum] = []
        for problem, point, units, gap in self._starts(guess, starts):
            start = unsolved(problem, point, units, gap)
            self.found = self.found or [start]
            rivals.append(optimised(start, Gaps(gap, max(_COARSE, self.tolerance / 3))))
            self.found = [min(rivals, key=_value)]
        distinct = _distinct(sorted(rivals, key=_value))
        best = distinct[0]
        reach = best.value + 3 * _doubt(best)
        contenders = [x for x in distinct if x.value - 3 * _doubt(x) <= reach]
        contenders = contenders[: 3 if best.is_feasible else 1]
        finished: list[list[Optimum]] = []
        for rival in contenders:
            self.found = [rival] if not finished else self.found
            finished.append(self._refine([rival] if finished else self.found))
            self.found = min(finished, key=lambda levels: levels[-1].value)
        ends = [*(x[-1] for x in finished), *(x for x in distinct if x not in contenders)]
        kept = _distinct(sorted(ends, key=_value))
        usable = (x for x in kept if x.is_feasible and x.solved.converged)
        self.others = [x.value for x in usable if x.value > kept[0].value + 3 * _doubt(x)]

    def _starts(self, guess: Guess | None, count: int) -> Iterator[tuple]:
        """The arguments of each first search. All have one unit of cost, so that they compare."""
        model, free, problem = self.model, free_controls(self.model), self._first_mesh()
        constants = [u.ravel()[free] for u in inner_controls(model, self.t, self.m, max(count, 3))]
        tried = [(np.tile(u, (len(problem.spans), 1)), u, _COLD) for u in constants]
        if guess is not None:
            given = model.control_set.project(guess.controls_at(mesh.middles(problem.nodes)))
            given = given.reshape(len(given), -1)[:, free][problem.deciders]
            tried.insert(0, (0.99 * given + 0.01 * constants[0][None], constants[0], _WARM))
        flows: list[tuple] = [
            (*x, *rest) for u, *rest in tried if (x := self._rolled_out(problem, u))
        ]
        if not flows:
            raise no_finite_cost(model, self.t, self.m)
        terms = [flow[2].terms for flow in flows]
        whole = np.median([np.abs(x).sum() for x in terms])
        spread = np.ptp([x.sum() for x in terms])
        cost = float(min(whole, 100 * spread if spread > 1e-9 * whole else whole)) or 1.0
        for own, point, values, centre, gap in flows[: count + (guess is not None)]:
            sizes = np.abs(values.state).max(axis=0)
            sizes[model.size :] += np.abs(model.allowances)
            states = np.maximum(sizes, 1e-2 * sizes[: model.size].mean() + 1e-300)
            yield own, point, Units(cost, states, centre), gap

    def _first_mesh(self) -> Shooting:
        model, every = self.model, self.every
        nodes = np.linspace(self.t, model.end, _CELLS + 1)
        if model.is_endless:
            nodes = self.t + (model.end - self.t) * np.linspace(0, 1, _CELLS + 1) ** 2
        blur, fixed = _BLURS[0] if model.smoothing else None, model.timeline.nodes(self.t)
        decisions = None
        if every is not None:
            count = int(np.ceil((model.end - self.t) / every - 1e-9))
            adaptation.require_room(count, state_size(model) + len(free_controls(model)))
            decisions = self.t + every * np.arange(count)
            nearest = fixed[np.abs(fixed[None] - decisions[:, None]).argmin(axis=1)]
            decisions = np.where(np.abs(nearest - decisions) < 1e-9 * every, nearest, decisions)
            fixed = np.union1d(fixed, decisions)
        shares = np.diff(np.interp(fixed, nodes, np.arange(len(nodes))))
        marks = np.append(0, np.cumsum(np.maximum(np.round(shares), 1)))
        if len(fixed) > 2:
            nodes = np.interp(np.arange(marks[-1] + 1), marks, fixed)
        return Shooting(model, nodes, decisions, every is None, blur)

    def _rolled_out(
        self, problem: Shooting, free: np.ndarray
    ) -> tuple[Shooting, np.ndarray, Step] | None:
        """On steps that suit the flow. None if none do."""
        first = np.append(self.m, self.model.allowances - self.left)
        for _ in range(10):
            point = np.hstack([np.tile(first, (len(free), 1)), free])
            values = problem.values(point, chained=True)
            point[1:, : len(first)] = values.state[:-1]
            ratio = np.nan_to_num(values.error_ratio, nan=1.5)
            if values.error_ratio.max() <= 1.2:
                return (problem, point, values) if np.isfinite(values.terms.sum()) else None
            pieces = np.ceil(np.minimum(ratio, np.where(np.cumsum(ratio > 2.7) > 1, 2, 8)) / 1.2)
            pieces = pieces.clip(1).astype(int)
            if pieces.sum() > adaptation.most_steps(point.shape[1]):
                break
            problem, free = adaptation.split(problem, pieces), free.repeat(pieces, axis=0)
        return None

    def _refine(self, levels: list[Optimum]) -> list[Optimum]:
        """Until two meshes agree. While it is infeasible, they need agree only roughly."""
        for _ in range(_LEVELS):
            old = levels[-1]
            wanted = self.tolerance * old.size if old.is_feasible else abs(old.limit) / 20
            if len(levels) > 1 and _error(levels) <= wanted:
                break
            total = old.losses.sum()
            pieces = pieces_for(old.losses, min(max(total / 40, wanted / 2), total / 4))
            if pieces.sum() > adaptation.most_steps(old.point.shape[1]):
                break
            least = max(self.tolerance * old.size / 10, total / 300 * old.is_feasible)
            blur = old.problem.blur and old.problem.blur * _BLURS[1]
            first = max(3 * (total + np.abs(old.caution).sum()), 10 * least)
            levels.append(refined(old, pieces, Gaps(first, least), blur=blur))
        return levels


def _doubt(optimum: Optimum) -> float:
    """Of the value on a mesh that has not been compared with a finer one."""
    return (10 * optimum.losses.sum() + optimum.solved.gap) * optimum.barrier.units.cost


def _error(levels: list[Optimum]) -> float:
    """The last change of the limit, for the share of the losses that is left."""
    old, new = levels[-2:]
    if not new.is_feasible:
        return abs(new.limit - old.limit)
    share = np.clip(3 * new.losses.sum() / (old.losses.sum() + 1e-300), 0.1, 1)
    change = abs(new.limit - old.limit) * (1 if new.problem.blur else share)
    return float(max(change, new.losses.sum()) + new.solved.gap)


def _distinct(ranked: list[Optimum]) -> list[Optimum]:
    """The first of each set whose flows are alike."""

    def flow(optimum: Optimum) -> np.ndarray:
        nodes, d = optimum.problem.nodes[:-1], optimum.problem.model.size
        times = ranked[0].problem.nodes[:-1]
        return np.array([np.interp(times, nodes, x) for x in optimum.point[:, :d].T])

    def alike(one: np.ndarray, other: np.ndarray) -> bool:
        travelled = np.abs(one - one[:, :1]).sum() + np.abs(other - other[:, :1]).sum()
        return bool(np.abs(one - other).sum() <= 0.02 * travelled)

    flows = list(map(flow, ranked))
    return [x for k, x in enumerate(ranked) if not any(alike(flows[k], y) for y in flows[:k])]
