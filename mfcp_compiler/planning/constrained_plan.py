"""The optimal flow within constraints, or with each decision held for a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.planning import adaptation, mesh
from mfcp_compiler.planning.adaptation import KEPT, Optimum, first_optimum, pieces_for, refined
from mfcp_compiler.planning.barrier import Units
from mfcp_compiler.planning.guesses import inner_controls, no_finite_cost
from mfcp_compiler.planning.interior_point import Gaps
from mfcp_compiler.planning.result import Guess, Plan
from mfcp_compiler.planning.runge_kutta import TRACE
from mfcp_compiler.planning.shooting import Shooting, Step, free_controls, state_size
from mfcp_compiler.planning.watch import STOPS, Watch

MOST_WIDTH = 600
"""States and free controls together."""
_CELLS = 32
_LEVELS = 8
_COLD, _WARM, _COARSE = 0.1, 1e-3, 3e-5
"""The barrier at a plain start and at a guess, and where local optima are compared."""
_BLURS = 3e-2, 1 / 30
"""Of a kink or a step in m: on the first mesh, and from each mesh to the next."""
_LISTED = 1e-3
"""The share of the cost that holding controls within a resource may add, if there is room."""
_SNAP = 1e-8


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
        try:
            self._search(guess, starts)
            limit, error = self._limit()
            return self._conclusion(self._listed() if lists else self.found[-1], limit, error)
        except STOPS as stop:
            if watch is None:
                raise
            why = watch.why(stop)
        if not self.found:
            raise ProblemError(f"no plan was found before {why.removeprefix('it was ')}.")
        return self._conclusion(self.found[-1], *self._limit(), why)

    def _search(self, guess: Guess | None, starts: int) -> None:
        """From each start on a coarse mesh. Then those that may prove best are refined."""
        rivals: list[Optimum] = []
        for problem, point, units, gap in self._starts(guess, starts):
            rivals.append(
                first_optimum(problem, point, units, Gaps(gap, max(_COARSE, self.tolerance / 3)))
            )
            self.found = [min(rivals, key=_value)]
        distinct = _distinct(sorted(rivals, key=_value))
        best = distinct[0]
        reach = _value(best) + 3 * _doubt(best)
        contenders = [x for x in distinct if _value(x) - 3 * _doubt(x) <= reach]
        contenders = contenders[: 3 if best.is_feasible else 1]
        finished: list[list[Optimum]] = []
        for rival in contenders:
            self.found = [rival] if not finished else self.found
            finished.append(self._refine([rival] if finished else self.found))
            self.found = min(finished, key=lambda levels: _value(levels[-1]))
        ends = [*(x[-1] for x in finished), *(x for x in distinct if x not in contenders)]
        kept = _distinct(sorted(ends, key=_value))
        usable = (x for x in kept if x.is_feasible and x.solved.converged)
        self.others = [_value(x) for x in usable if _value(x) > _value(kept[0]) + 3 * _doubt(x)]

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
        whole, spread = (
            np.median([np.abs(x).sum() for x in terms]),
            np.ptp([x.sum() for x in terms]),
        )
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
            wanted = self.tolerance * _size(old) if old.is_feasible else abs(old.limit) / 20
            if len(levels) > 1 and _error(levels) <= wanted:
                break
            total = old.losses.sum()
            pieces = pieces_for(
                old.losses + 1e-300, min(max(total / 40, wanted / 2), total / 4) + 1e-300
            )
            if pieces.sum() > adaptation.most_steps(old.point.shape[1]):
                break
            least = max(self.tolerance * _size(old) / 10, total / 300 * old.is_feasible)
            blur = old.problem.blur and old.problem.blur * _BLURS[1]
            first = max(3 * (total + np.abs(old.caution).sum()), 10 * least)
            levels.append(refined(old, pieces, Gaps(first, least), blur=blur))
        return levels

    def _limit(self) -> tuple[float, float]:
        best = self.found[-1]
        error = _error(self.found) if self.found[1:] else _doubt(best) / best.barrier.units.cost
        return _value(best), error * best.barrier.units.cost

    def _listed(self) -> Optimum:
        """The best flow again, with held controls that keep each constraint at every time."""
        best, model = self.found[-1], self.model
        least, pieces = self.tolerance * _size(best) / 10, np.ones(len(best.point), int)
        resources = model.constraints.rows("resource")
        if best.problem.averaged and not model.constraints.equal[resources].all():
            strict = replace(best.problem, averaged=False, offsets=None).values(best.point).rows
            always = len(model.constraints.rows("cap", "resource"))
            cubics, prices = (
                x[:, : 4 * always].reshape(-1, 4, always) for x in (strict, best.multipliers)
            )
            waste = np.sum(np.abs(prices.sum(1)) * (cubics.max(1) - cubics.mean(1)), axis=1)
            room = min(1000, 10**6 // best.point.shape[1] ** 2)
            extra = pieces_for(waste + 1e-300, _LISTED * _size(best), order=1) - 1
            pieces += (extra * min(1, room / max(extra.sum(), 1)) + 0.5).astype(int)
            gap = max(waste.sum() / 10, 10 * least)
            best = refined(best, pieces, Gaps(gap, least, exact=True), averaged=False)
        for _ in range(3):
            if (
                not best.is_feasible
                or self._violations(self._followed(best)[1]).max(
                    initial=0, where=~model.constraints.equal
                )
                < 3 * KEPT
            ):
                break
            best = refined(best, np.ones(len(best.point), int), Gaps(least, least, exact=True))
        return best

    def _followed(self, best: Optimum) -> tuple:
        """The controls, set on the bounds that they are next to, and their flow in short steps."""
        barrier, point = best.barrier, best.point.copy()
        free = point[:, barrier.n :]
        for bound in (barrier.lower, barrier.upper):
            free[:] = np.where(np.abs(free - bound) < _SNAP * barrier.width, bound, free)
        ratio = np.nan_to_num(best.solved.values.error_ratio, nan=1)
        pieces = np.ceil(16 * ratio).clip(3, 32).astype(int)
        fine = replace(adaptation.split(best.problem, pieces), blur=None)
        return free, fine.values(point.repeat(pieces, axis=0), chained=True), np.cumsum(pieces) - 1

    def _violations(self, flow: Step) -> np.ndarray:
        if not len(self.model.constraints):
            return np.zeros(0)
        left, bound = np.concatenate(flow.sides).swapaxes(0, 1)
        return self.model.constraints.violations(left, bound, self.model.constraint_sizes / 100)

    def _conclusion(self, best: Optimum, cost: float, error: float, stopped: str = "") -> Plan:
        model, d, constraints = self.model, self.model.size, self.model.constraints
        (free, flow, ends), unit = self._followed(best), best.barrier.units.cost
        violations, terms = self._violations(flow), flow.terms.sum(axis=0)
        feasible = violations.max(initial=0) < 10 * KEPT or (best.is_feasible and not stopped)
        converged = best.solved.converged and self.found[-1].solved.converged
        settled = bool(converged and not stopped and error <= self.tolerance * _size(best) * unit)
        reason = f"the cost settled on a mesh of {len(free)} cells"
        if stopped or not converged:
            cost, error = terms.sum(), max(error, abs(terms.sum() - cost)) if feasible else np.inf
            reason = (
                f"the cost did not settle: {stopped or 'the search stalled, as it may at a kink'}"
            )
        elif not settled:
            reason = (
                f"the cost had not settled to {self.tolerance:g} on a mesh of {len(free)} cells"
            )
        if not feasible:
            worst = int(np.nan_to_num(violations, nan=np.inf).argmax())
            missed = f"the constraint '{constraints.labels[worst]}'"
            least = f"the least violation found is {violations[worst]:.3g} of its bound"
            reason = (
                f"no flow keeps {missed}: {least}"
                if converged and not stopped
                else f"{reason}, before {missed} was kept: {least}"
            )
            cost, error, settled = np.inf, np.inf, False
        states = np.vstack([best.point[:1, : best.barrier.n], flow.state[ends]])
        controls = np.tile(model.lower.ravel().astype(float), (len(free), 1))
        controls[:, free_controls(model)] = free
        prices = self._prices(self.found[-1]) if feasible else np.full(len(constraints), np.nan)
        plan = Plan(
            float(cost),
            float(error),
            settled,
            reason,
            best.problem.nodes,
            np.where(states[:, :d] > TRACE**0.8, states[:, :d], 0),
            controls.reshape(len(free), *model.lower.shape),
            tuple(self.others),
            paid=float(terms.sum()),
            feasible=bool(feasible),
            constraints=constraints.summary(violations, prices),
            left=model.allowances[None] - states[:, d:] if len(model.allowances) else None,
            model=model,
        )
        return plan.completed(terms, unit * _costates(best)[:, :d])

    def _prices(self, best: Optimum) -> np.ndarray:
        """A constraint that is far from binding has none, though the barrier leaves it a trace."""
        count, counted = len(self.model.constraints), best.problem.counted
        if not count:
            return np.zeros(0)
        binds = counted & (best.solved.values.rows > -1e-2)
        shares = np.bincount(best.problem.constraint_of, (best.multipliers * binds).sum(0), count)
        shares[np.abs(shares) < 10 * best.solved.gap] = 0
        return shares * best.barrier.units.cost / self.model.constraint_sizes


def _costates(best: Optimum) -> np.ndarray:
    """At every node. The last holds the slope of what is paid and priced at T."""
    iterate, n = best.solved.iterate, best.barrier.n
    cost = np.full((len(best.point), 1), 1 / best.barrier.units.cost)
    weights = np.hstack([iterate.costates, cost, best.multipliers])
    before = (weights[:, None] @ best.problem.derivatives(best.point, weights)[0])[:, 0, :n]
    lengths = np.diff(best.problem.nodes)
    last = before[-1] + (before[-1] - before[-2]) * min(1, lengths[-1] / lengths[-2])
    return np.vstack([before, last])


def _value(optimum: Optimum) -> float:
    return optimum.limit * optimum.barrier.units.cost


def _doubt(optimum: Optimum) -> float:
    """Of the value on a mesh that has not been compared with a finer one."""
    return (10 * optimum.losses.sum() + optimum.solved.gap) * optimum.barrier.units.cost


def _size(optimum: Optimum) -> float:
    """Of the cost's parts, but no constant that is far above what decisions change, and not 0."""
    whole = np.abs(optimum.solved.values.terms).sum()
    return float(np.clip(whole / optimum.barrier.units.cost, 1e-4, 10))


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
