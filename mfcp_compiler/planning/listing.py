"""From an interior-point optimum to a plan: controls that can be followed, and what they do."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mfcp_compiler.planning.adaptation import (
    ROUGH_SLACK,
    SLACK,
    Optimum,
    pieces_for,
    refined,
    split,
)
from mfcp_compiler.planning.interior_point import Gaps
from mfcp_compiler.planning.result import Plan
from mfcp_compiler.planning.runge_kutta import TRACE
from mfcp_compiler.planning.shooting import free_controls

_WASTE = 1e-3
"""The share of the cost that holding controls within a resource may add, if there is room."""
_SNAP = 1e-8
"""In widths, how near to a bound a control is set on it."""


class Followed(NamedTuple):
    """The flow of an optimum's controls in the exact problem, in short steps."""

    free: np.ndarray
    states: np.ndarray  # at the nodes
    terms: np.ndarray
    violations: np.ndarray
    at_start: np.ndarray
    """The violations of the caps there. The search bounds only what comes after it."""

    @property
    def starts_within(self) -> bool:
        return bool(self.at_start.max(initial=0) <= ROUGH_SLACK)


def listed(best: Optimum, tolerance: float, *, in_haste: bool = False) -> Optimum:
    """The same flow, with held controls that keep each constraint at every time."""
    constraints, pieces = best.problem.model.constraints, np.ones(len(best.point), int)
    least = tolerance * best.size / 10
    if best.problem.averaged and not constraints.equal[constraints.rows("resource")].all():
        strict = replace(best.problem, averaged=False, offsets=None).values(best.point).rows
        cubics, prices = best.problem.cubics(strict), best.problem.cubics(best.multipliers)
        waste = np.sum(np.abs(prices.sum(1)) * (cubics.max(1) - cubics.mean(1)), axis=1)
        room = 0 if in_haste else min(1000, 10**6 // best.point.shape[1] ** 2)
        extra = pieces_for(waste, _WASTE * best.size, order=1) - 1
        pieces += (extra * min(1, room / max(extra.sum(), 1)) + 0.5).astype(int)
        gaps = Gaps(max(waste.sum() / 10, 10 * least), least, exact=True)
        best = refined(best, pieces, gaps, averaged=False)
    for _ in range(3 * best.is_feasible):
        flow = followed(best)
        worst = flow.violations.max(initial=0, where=~constraints.equal)
        if worst < 3 * SLACK or not flow.starts_within:
            break
        best = refined(best, np.ones(len(best.point), int), Gaps(least, least, exact=True))
    return best


def followed(best: Optimum) -> Followed:
    barrier, model, point = best.barrier, best.problem.model, best.point.copy()
    free = point[:, barrier.n :]
    for bound in (barrier.lower, barrier.upper):
        free[:] = np.where(np.abs(free - bound) < _SNAP * barrier.width, bound, free)
    ratio = np.nan_to_num(best.solved.values.error_ratio, nan=1)
    pieces = np.ceil(16 * ratio).clip(3, 32).astype(int)
    fine = replace(split(best.problem, pieces), blur=None)
    flow, violations = fine.values(point.repeat(pieces, axis=0), chained=True), np.zeros(0)
    at_start = violations
    if len(model.constraints):
        left, bound = np.concatenate(flow.sides).swapaxes(0, 1)
        violations, at_start = (model.violations(left[:end], bound[:end]) for end in (None, 1))
    at_start = at_start * np.isin(model.constraints.kinds, "cap")
    states = np.vstack([point[:1, : barrier.n], flow.state[np.cumsum(pieces) - 1]])
    return Followed(free, states, flow.terms.sum(axis=0), violations, at_start)


def plan_of(best: Optimum, shown: Optimum, error: float, tolerance: float, stopped: str) -> Plan:
    """The limit and the prices are those of `best`, and the controls those of `shown`."""
    model, unit, flow = best.problem.model, best.barrier.units.cost, followed(shown)
    cost, paid, cells = best.value, float(flow.terms.sum()), len(flow.free)
    is_finished = best.solved.converged and shown.solved.converged and not stopped
    solved = is_finished and shown.is_feasible and flow.starts_within
    feasible = solved or flow.violations.max(initial=0) < 10 * SLACK
    allowed, missed = tolerance * best.size * unit, paid - shown.solved.values.terms.sum()
    reason = f"the cost settled on a mesh of {cells} cells"
    if not is_finished:
        cost, error = paid, max(error, abs(paid - cost))
        reason = f"the cost did not settle: {stopped or 'the search stalled, as it may at a kink'}"
    elif abs(missed) > 3 * allowed:
        cost, error = cost + missed, error + abs(missed)
        reason = (
            "the cost did not settle: a cost or a rate jumps or bends within the search's steps"
        )
    elif error > allowed:
        reason = f"the cost had not settled to {tolerance:g} on a mesh of {cells} cells"
    if not feasible:
        worst = int(np.nan_to_num(flow.violations, nan=np.inf).argmax())
        name = f"the constraint '{model.constraints.labels[worst]}'"
        others = " together with the others" * (len(set(model.constraints.names)) > 1)
        reason = (
            f"no flow keeps {name}{others}" if is_finished else f"{reason}, before {name} was kept"
        )
        reason += f": the least violation found is {flow.violations[worst]:.3g} of its bound"
        if not flow.starts_within:
            broken = model.constraints.labels[flow.at_start.argmax()]
            reason = (
                f"no flow keeps the constraint '{broken}': the start itself breaks it, by "
                f"{flow.at_start.max():.3g} of its bound"
            )
        cost = error = np.inf
    laws, spent = np.split(flow.states, [model.size], axis=1)
    controls = np.tile(model.lower.ravel().astype(float), (cells, 1))
    controls[:, free_controls(model)] = flow.free
    prices = _prices(best) * (1 if feasible and best.solved.converged else np.nan)
    plan = Plan(
        float(cost),
        float(error),
        bool(is_finished and error <= allowed),
        reason,
        shown.problem.nodes,
        np.where(laws > TRACE**0.8, laws, 0),
        controls.reshape(cells, *model.lower.shape),
        paid=paid,
        feasible=bool(feasible),
        constraints=model.constraints.summary(flow.violations, prices),
        left=model.allowances[None] - spent if spent.size else None,
        model=model,
        optimum=best,
    )
    return plan.completed(flow.terms, unit * _costates(shown)[:, : model.size])


def _prices(best: Optimum) -> np.ndarray:
    """A constraint that is far from binding has none, though the barrier leaves it a trace."""
    problem, model = best.problem, best.problem.model
    if not (count := len(model.constraints)):
        return np.zeros(0)
    binds = problem.counted & (best.solved.values.rows > -1e-2)
    shares = np.bincount(problem.constraint_of, (best.multipliers * binds).sum(axis=0), count)
    shares[np.abs(shares) < 10 * best.solved.gap] = 0
    return shares * best.barrier.units.cost / model.constraint_sizes


def _costates(best: Optimum) -> np.ndarray:
    """At every node. The last is extrapolated."""
    weights = best.barrier.output_weights(best.solved.iterate)
    slopes = best.problem.derivatives(best.point, weights)[0]
    before, lengths = (
        (weights[:, None] @ slopes)[:, 0, : best.barrier.n],
        np.diff(best.problem.nodes),
    )
    last = before[-1] + (before[-1] - before[-2]) * min(1, lengths[-1] / lengths[-2])
    return np.vstack([before, last])
