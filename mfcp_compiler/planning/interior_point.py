"""The best controls on one mesh within the constraints, by a primal-dual interior-point method.

It takes Newton steps with a filter line search, after Wächter and Biegler (2006).
"""

from typing import NamedTuple

import numpy as np

from mfcp_compiler.planning import riccati
from mfcp_compiler.planning.barrier import PENALTY, Barrier, PrimalDual
from mfcp_compiler.planning.shooting import Step
from mfcp_compiler.planning.watch import report

_NEWTON_STEPS = 200
_BOLD = 4
"""How many times as far as the nearest bound a step is first tried."""
STIFF, _UNSTABLE = 2.0, 2.7
"""The step-error ratios at which the mesh must be refined, and a trial is not believed."""


class Centred(NamedTuple):
    """An iterate near the least of one barrier."""

    gap: float
    iterate: PrimalDual
    cost: float


class Gaps(NamedTuple):
    first: float
    last: float
    exact: bool = False
    """Whether to go on until even the rows and steps that the cost ignores hold to rounding."""


class Solved(NamedTuple):
    iterate: PrimalDual
    values: Step
    curvature: np.ndarray
    """The diagonal of each step's Hessian in the controls."""
    gap: float
    """The barrier that was reached: it bounds what is left to gain, in units of the cost."""
    converged: bool
    path: list[Centred]
    failed: bool = False
    """Whether it ended at a point from which no step could be taken."""


class _Newton(NamedTuple):
    move: PrimalDual
    slope: float
    """Of the objective with its barrier, along the move."""
    distance: float
    """From the barrier's least, in units of the cost."""
    shift: float


def solve(barrier: Barrier, iterate: PrimalDual, gaps: Gaps, restorations: int) -> Solved:
    """Follow the central path down. It stops if the flow gets stiff, or steps fail too often."""
    problem, n, gap = barrier.problem, barrier.n, gaps.first
    values, shift, failures = problem.values(iterate.point), 0.0, 0
    passed: list[tuple[float, float]] = []
    path: list[Centred] = []
    most = 10 * max(barrier.merits(iterate, values, gap)[0], 0.3)
    for _ in range(_NEWTON_STEPS):
        report(values.terms.sum(), len(iterate.point))
        weights = barrier.output_weights(iterate)
        jacobian, hessian = problem.derivatives(iterate.point, weights)
        curvature = np.einsum("kii->ki", hessian)[:, n:]
        newton = _direction(barrier, iterate, values, jacobian, hessian, gap, shift)
        scale = 1 + PENALTY * barrier.parts(iterate.slacks)[3].sum()
        close = newton is not None and newton.distance <= 3 * gap + 1e-12 * scale
        found = newton and _line_search(barrier, iterate, values, newton, gap, passed, most)
        if newton is None or found is None:
            if (failures := failures + 1) > restorations:
                return Solved(iterate, values, curvature, gap, False, path, failed=True)
            gap, passed, shift = min(10 * gap, 0.1 * scale), [], 0.0
            iterate = barrier.restored(iterate, gap)
            values = problem.values(iterate.point)
            continue
        (iterate, values, length), shift = found, newton.shift
        if values.error_ratio.max() > STIFF:
            break
        if close and length > 0.9:
            path.append(Centred(gap, iterate, values.terms.sum() / barrier.units.cost))
            prices, change = np.abs(weights[:, n + 1 :]), barrier.parts(newton.move.duals)[2]
            priced = abs(change.sum()) <= 30 * gap + 1e-3 * prices.sum()
            exact = not gaps.exact or barrier.holds(iterate, values)
            if gap <= gaps.last * scale * 1.01 and priced and exact:
                return Solved(iterate, values, curvature, gap, True, path)
            gap = max(gaps.last * scale, gap * np.clip((gap / scale) ** 0.3, 0.05, 0.15))
            passed = []
    return Solved(iterate, values, curvature, gap, False, path)


def _direction(
    barrier: Barrier,
    iterate: PrimalDual,
    values: Step,
    jacobian: np.ndarray,
    hessian: np.ndarray,
    gap: float,
    shift: float,
) -> _Newton | None:
    """The Hessian is shifted until the step's own problem has a least. `shift` is the last one."""
    (point, costates, slacks, duals), n, width = iterate, barrier.n, barrier.width
    (count, size), targets, parts = point.shape, gap * barrier.weights, barrier.parts
    pulls = targets / slacks
    pull, room, ratio = parts(pulls), parts(targets / duals), parts(duals / slacks)
    slopes, rows = jacobian[:, n + 1 :] * barrier.problem.counted[:, :, None], barrier.rows(values)
    stiffness = 1 / (1 / ratio[2] + 1 / ratio[3] + 1e-14)
    missed, multipliers = rows + room[2] - room[3], barrier.multipliers(duals)
    own = jacobian[:, n] / barrier.units.cost
    own[:, n:] += (pull[1] - pull[0] + gap * barrier.tilt) / width
    quadratics = np.zeros((count, size + 1, size + 1))
    quadratics[:, :-1, :-1] = hessian + slopes.swapaxes(1, 2) @ (stiffness[:, :, None] * slopes)
    gradient = own + ((multipliers + stiffness * missed)[:, None] @ slopes)[:, 0]
    quadratics[:, -1, :-1] = quadratics[:, :-1, -1] = gradient
    diagonal = np.einsum("kii->ki", quadratics)[:, :-1]
    diagonal[:, n:] += (ratio[0] + ratio[1]) / width**2
    defects = np.vstack([values.state[:-1] - point[1:, :n], np.zeros((1, n))])
    transitions = np.concatenate([jacobian[:, :n], defects[:, :, None]], axis=2)
    spans, plain = barrier.problem.spans, diagonal.copy()
    metric = (spans / spans.sum())[:, None] / np.append(barrier.units.states, width)[None] ** 2
    for tried in (0, *(max(shift / 4, 1e-5) * 6.0 ** np.arange(24))):
        diagonal[:] = plain + tried * metric
        if solution := riccati.minimise(quadratics, transitions, barrier.problem.held):
            break
    else:
        return None
    step, after = solution[0][:, :-1], solution[1]
    moved, along = step[:, n:] / width, (slopes @ step[:, :, None])[:, :, 0]
    change = stiffness * (missed + along)
    of_bounds = np.hstack([pull[0] - ratio[0] * moved, pull[1] + ratio[1] * moved])
    k = of_bounds.shape[1]
    dz = np.hstack([of_bounds - duals[:, :k], change, -change])
    ds = (targets - slacks * dz) / duals - slacks
    ds[:, :k] = np.hstack([moved, -moved])
    slack, excess = parts(ds)[2:]
    slope = np.vdot(own, step) - np.vdot(pulls[:, k:], ds[:, k:])
    slope += PENALTY * excess.sum() - (barrier.least * slack).sum()
    residual = rows + np.subtract(*parts(slacks)[2:])
    unmet = (
        np.vdot(np.abs(after), np.abs(defects)) + np.abs((multipliers + change) * residual).sum()
    )
    bent = np.vdot(step, (hessian @ step[:, :, None])[:, :, 0]) + tried * np.vdot(metric, step**2)
    distance = abs(bent + np.vdot(duals / slacks, ds**2)) * (1 + 9 * (tried > 1e-3)) + unmet
    return _Newton(PrimalDual(step, after - costates, ds, dz), slope, distance, tried or shift / 4)


def _line_search(
    barrier: Barrier,
    iterate: PrimalDual,
    values: Step,
    newton: _Newton,
    gap: float,
    passed: list[tuple[float, float]],
    most: float,
) -> tuple[PrimalDual, Step, float] | None:
    """A trial must beat each pair of merits in `passed` in one of the two.

    The first goes past the nearest bound, and only the pairs that would cross stop short.
    """
    move, (unmet, cost) = newton.move, barrier.merits(iterate, values, gap)
    inside, dual = (
        0.99 / max(0.99, -np.min(dx / x, initial=0))
        for x, dx in ((iterate.slacks, move.slacks), (iterate.duals, move.duals))
    )
    for length in dict.fromkeys(np.minimum([_BOLD * inside, *inside / 2.0 ** np.arange(14)], 1)):
        trial = barrier.moved(iterate, values, move, length, max(dual, length), gap)
        found = barrier.problem.values(trial.point)
        with np.errstate(all="ignore"):
            new_unmet, new_cost = barrier.merits(trial, found, gap)
        descends = unmet < 1e-5 and length * max(-newton.slope, 0) ** 2.3 > unmet**1.1
        if descends:
            gains = new_cost <= cost + 1e-6 * length * newton.slope + 1e-14 * abs(cost)
        else:
            gains = new_unmet <= (1 - 1e-5) * unmet or new_cost <= cost - 1e-5 * unmet
        gains = gains and all(new_unmet < a or new_cost < b for a, b in passed)
        near = max(newton.distance, new_cost - cost) < 10 * gap and new_unmet < unmet + 1e-2
        stable = np.isfinite(new_cost) and found.error_ratio.max() < _UNSTABLE
        if stable and new_unmet < most and (gains or near):
            passed += [] if descends else [((1 - 1e-5) * unmet, cost - 1e-5 * unmet)]
            return trial, found, length
    return None
