"""The optimal flow from one start, by a direct method that uses only f, g and the rates."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mfcp_compiler.flow.follow import checked_start
from mfcp_compiler.model import Model
from mfcp_compiler.planning.constrained_plan import ConstrainedSearch
from mfcp_compiler.planning.continuation import (
    BROAD,
    WIDTHS,
    continued,
    cost_of,
    recent_change,
    touches_a_kink,
    with_smoothing,
)
from mfcp_compiler.planning.descent import Iterate, descend, fitted
from mfcp_compiler.planning.guesses import first_guesses, no_finite_cost, replayed
from mfcp_compiler.planning.needles import affordable, descend_globally, needle_gain
from mfcp_compiler.planning.refinement import Level, Refinement, level_of
from mfcp_compiler.planning.result import Guess, Plan
from mfcp_compiler.planning.transcription import COARSEST
from mfcp_compiler.planning.watch import STOPS, Watch, report

TOLERANCE = 3e-6
_STALLED = 3e-3
"""A gap in Pontryagin's principle, as a share of the cost, that no converged search leaves.

At a kink in m the cost stops falling short of the optimum, and only this gap reveals it.
"""
_TRACKING = 60
"""The most steps of a descent from a neighbour's optimum."""
_ROUGH = 3e-4
"""The least error that is claimed on a kink, where two meshes may agree by stalling alike."""


@dataclass(frozen=True)
class Effort:
    """The limits on the search."""

    guesses: int
    cells: int
    """On the first mesh."""
    meshes: int
    iterations: int
    """On each mesh."""
    lists: bool = True
    """Whether the listed controls matter, beside the cost."""

    @classmethod
    def full(cls, model: Model) -> Effort:
        size = model.entries
        cells = 16 if size < 2_000 else 8
        return cls(
            guesses=8 if size < 500 else 4 if size < 5_000 else 2,
            cells=cells,
            meshes=int(np.clip(1 + np.log2(4e6 / size / cells), 3, 8)),
            iterations=int(np.clip(4e6 / size, 40, 600)),
        )

    @classmethod
    def for_the_cost(cls, model: Model, guesses: int) -> Effort:
        return replace(cls.full(model), guesses=guesses, lists=False)


def plan(
    model: Model,
    t: float = 0.0,
    m: ArrayLike | None = None,
    *,
    left: np.ndarray | None = None,
    every: float | None = None,
    guess: Guess | None = None,
    tolerance: float = TOLERANCE,
    effort: Effort | None = None,
    watch: Watch | None = None,
) -> Plan:
    """Optimise from several first guesses, refining the mesh until the cost settles.

    `m` defaults to the model's `initial`, and `left` to the whole of each budget. `tolerance` is
    relative. The controls of `guess` are tried as well. Under a `watch`, the end of its time or
    Ctrl-C gives the best so far.
    """
    t, law = checked_start(model, t, model.initial if m is None else m)
    left, effort = model.allowances if left is None else left, effort or Effort.full(model)
    if model.end - t <= 1e-12 * model.end:
        return _at_the_end(model, law, left)
    with watch.kept() if watch else nullcontext():
        if len(model.constraints) or every is not None:
            search = ConstrainedSearch(model, t, law, left, every, tolerance)
            return search.plan(guess, (effort.guesses + 1) // 3, effort.lists, watch)
        try:
            return _unconstrained(model, t, law, guess, tolerance, effort)
        except STOPS as stop:
            if watch is None or watch.best is None:
                raise
            why = watch.why(stop)
    return _conclusion(level_of(watch.best, np.inf), tolerance, [], why)


def tracked(known: Plan, model: Model, m: np.ndarray, tolerance: float) -> Plan | None:
    """From the meshes of a smooth problem that is all but the same. None unless they suit."""
    if not isinstance(level := known.optimum, Level) or model.smoothing:
        return None
    old = level.problem.model
    if (old.end, old.jumps) != (model.end, model.jumps):
        return None
    found = Refinement(descend, tolerance, _TRACKING).tracked(level, model, m)
    if not (found and found.settled(tolerance)):
        return None
    return plan_on(found, found.cost, tolerance, [], "")


def _at_the_end(model: Model, law: np.ndarray, left: np.ndarray) -> Plan:
    cost, slope = jax.value_and_grad(model.terminal_cost)(jnp.asarray(law))
    none, constraints = np.empty((0, *model.lower.shape)), model.constraints
    violations = np.zeros(len(constraints))
    if len(constraints):
        point = jnp.asarray(model.end), jnp.asarray(law)
        sides, bounds = np.array(model.sides(*point, model.idle(*point)))[:, None]
        sides[0, constraints.rows("budget")] = model.allowances - left
        violations = model.violations(sides, bounds)
    feasible, reason = bool(violations.max(initial=0) < 1e-6), "no time is left"
    if not feasible:
        reason += f" to keep the constraint '{constraints.labels[violations.argmax()]}'"
    found = Plan(
        float(cost) if feasible else np.inf,
        0.0,
        feasible,
        reason,
        np.array([model.end]),
        law[None],
        none,
        paid=float(cost),
        feasible=feasible,
        constraints=constraints.summary(violations, 0 * violations),
        model=model,
    )
    return found.completed(np.eye(len(model.term_names))[-1] * float(cost), np.array([slope]))


def _unconstrained(
    model: Model, t: float, law: np.ndarray, guess: Guess | None, tolerance: float, effort: Effort
) -> Plan:
    points = first_guesses(model, t, law, effort.guesses, effort.cells) if effort.guesses else []
    if guess is not None:
        points.append(replayed(model, t, law, guess, effort.cells, COARSEST))
    if not (finite := [point for point in points if point]):
        raise no_finite_cost(model, t, law)
    report((cheapest := min(finite, key=cost_of)).sweep.cost, len(cheapest.controls), cheapest)
    return _search(finite, tolerance, effort)


def _search(points: list[Iterate], tolerance: float, effort: Effort) -> Plan:
    """By continuation if the best flow lies on a step or a kink in m, where a descent stalls."""
    if not points[0].problem.model.smoothing:
        return _refined(points, tolerance, effort)
    point, error = _rounded(points, tolerance, effort)
    if touches_a_kink(point) and error < point.sweep.size:
        refinement = Refinement(descend, tolerance, effort.iterations)
        found, level = refinement.local_optima(points), level_of(point, error)
        if level.cost - error <= min(x.cost for x in found):
            others = refinement.other_costs(found, level, effort.cells)
            return _conclusion(level, tolerance, others, "the flow meets a step or a kink in m")
    return _refined([*points, point], tolerance, effort, cost_of(point))


def _rounded(points: list[Iterate], tolerance: float, effort: Effort) -> tuple[Iterate, float]:
    """From doing nothing and from the cheapest guesses. A finer mesh then gives the error."""
    starts = [points[0], *sorted(points[1:], key=cost_of)[: effort.guesses // 3]]
    broad = [continued(x, WIDTHS[:BROAD], 2 * effort.cells, effort.iterations // 4) for x in starts]
    best = min((found[-1] for found in broad), key=cost_of)
    costs: list[float] = []
    cells, iterations = (
        effort.cells * 2 ** min(effort.meshes - 1, 3),
        max(effort.iterations // 2, 30),
    )
    for count in (cells // 2, cells):
        found = continued(best, WIDTHS[BROAD - 1 :], count, iterations, max(tolerance, _ROUGH / 10))
        best, costs = _cheapest(found), [*costs, cost_of(found[-1])]
        if not touches_a_kink(best):
            break
    of_the_mesh = 2 * np.ptp(costs) + 3 * best.loss.sum()
    return best, of_the_mesh + recent_change(found) + _ROUGH * best.sweep.size


def _cheapest(points: list[Iterate]) -> Iterate:
    """On a close look, since a flow may pass a threshold between the steps it was fitted on."""
    best, least = points[0], np.inf
    for point in sorted(points, key=cost_of):
        if cost_of(point) < least and (paid := point.problem.closely_paid(point.controls)) < least:
            best, least = point, paid
    return best


def _refined(
    points: list[Iterate], tolerance: float, effort: Effort, continuation: float = np.inf
) -> Plan:
    """By descent alone, unless needles save more, either at the outset or at the end.

    If `continuation` reached the same cost, no kink stopped the descent.
    """
    trial = descend(points[0], 1e-6, 40)
    first, may_be_rough = trial.best, affordable(trial.best.problem.model)
    rough = may_be_rough and needle_gain(first)[0] > 1e-4 * first.sweep.size + trial.slack
    for method in [descend_globally] if rough else [descend, descend_globally]:
        refinement = Refinement(method, tolerance, effort.iterations)
        found = refinement.local_optima([first, *points[1:]])
        level = refinement.best(found, effort.cells, effort.meshes)
        last = fitted(level.problem, level.controls)
        gain, gap = needle_gain(last) if last else (0.0, 0.0)
        if not may_be_rough or gain <= tolerance * level.size:
            break
    level = replace(level, error=level.error + gain)
    others = refinement.other_costs(found, level, effort.cells)
    model = level.problem.model
    confirmed = continuation < level.cost + _STALLED * level.size
    clear = confirmed or (model.smoothing and last and not touches_a_kink(last))
    if clear or gap <= max(_STALLED * level.size, level.error):
        return _conclusion(level, tolerance, others)
    if not model.smoothing:
        starts = [
            replace(x, problem=replace(x.problem, model=with_smoothing(model))) for x in points
        ]
        patient = replace(effort, iterations=max(effort.iterations, 400))
        level = min(level, level_of(*_rounded(starts, tolerance, patient)), key=lambda x: x.cost)
    stalled = "the search stalled, as it may at a kink in m, so the cost is only an upper bound"
    return _conclusion(replace(level, error=min(gap, level.size)), tolerance, [], stalled)


def _conclusion(level: Level, tolerance: float, others: list[float], obstacle: str = "") -> Plan:
    paid, rough = level.problem.closely_paid(level.controls), level.problem.model.smoothing
    missed = abs(paid - level.cost)
    if obstacle or missed > max(0 if rough else level.error, tolerance * level.size):
        held = level.cost - level.limit  # what finer meshes would still save
        limit, doubt = (paid, abs(held)) if obstacle or rough else (paid - held, 0.0)
        level = replace(level, limit=limit, error=level.error + missed + doubt)
        obstacle = obstacle or "a cost or a rate changes within the search's steps"
    return plan_on(level, paid, tolerance, others, obstacle)


def plan_on(
    level: Level, paid: float, tolerance: float, others: list[float], obstacle: str
) -> Plan:
    settled, cells = level.settled(tolerance), len(level.controls)
    if settled:
        reason = f"the cost settled on a mesh of {cells} cells"
    elif obstacle:
        reason = f"the cost did not settle: {obstacle}"
    else:
        reason = f"the cost had not settled to {tolerance:g} on the finest mesh, of {cells} cells"
    cost, error = float(level.limit), float(level.error)
    flow = level.problem.nodes, level.laws, level.controls
    model = level.problem.model
    found = Plan(cost, error, settled, reason, *flow, tuple(others), paid=float(paid), model=model)
    return replace(found, optimum=level).completed(level.terms, level.costates)
