"""What training must settle about an open or constrained problem, read off a rough plan."""

from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np
from jax import Array

from mfcp_compiler.equations.excess import (
    Probes,
    excess_of,
    lags,
    lasting_targets,
    stoppable_budgets,
)
from mfcp_compiler.errors import Infeasible, ProblemError
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.model import Model
from mfcp_compiler.planning.plan import Effort, Plan, plan
from mfcp_compiler.planning.result import held

MARGINS = 0.5, 1.5
"""An open block's mass is trained from the first times its least to the second times its most."""
URGENCY = 40
"""How many times faster than the law moves a feedback may close in on a cap or a budget's end."""
DETERRENT = 2
"""A penalty, over what breaking the constraint would save from `initial`."""
BEND = 0.07


@dataclass(frozen=True)
class Extent:
    """It is stored in the run."""

    lowest: list[float]
    highest: list[float]
    """The total mass in each block of states that training starts from."""
    capacity: list[float]
    """The most that a flow from there is taken to reach."""
    urgency: float
    cost: float
    """The size of V."""
    penalties: list[float] = field(default_factory=list)
    """For each cap, and each share of its size by which it is broken."""
    lags: list[int] = field(default_factory=list)
    """For each cap, how many of its derivatives in time hold no control."""
    stoppable: list[int] = field(default_factory=list)
    """The rows of the budgets whose spending can always be stopped."""
    lasting: list[int] = field(default_factory=list)
    """Those of the targets whose excess never falls, so that every start must keep them."""
    aimed: list[int] = field(default_factory=list)
    """Those of the budgets, and then the targets, that are trained at each multiplier."""
    stakes: list[float] = field(default_factory=list)
    multipliers: list[float] = field(default_factory=list)
    bends: list[float] = field(default_factory=list)
    """For each of these: as in `Dials`, and its multiplier at `initial`."""


def extent_of(model: Model, *others: Model) -> Extent:
    """The masses also suit the `others`: the same problem at other parameters."""
    if not (model.is_open or len(model.constraints.rows("cap", "budget", "target"))):
        masses = model.state_space.masses.tolist()
        return Extent(masses, masses, masses, urgency=1.0, cost=1.0)
    constraints, probes = model.constraints, Probes.of(model)
    _refuse_untrainable(model)
    stoppable, targets = stoppable_budgets(model, probes), constraints.rows("target")
    best = _rough_plan(model)
    if not best.feasible:
        raise Infeasible(f"from `initial`, {best.reason}.")
    cost = sum(map(abs, best.terms.values())) or 1.0
    speeds = np.abs(np.diff(best.laws, axis=0)).sum(axis=1) / np.diff(best.times)
    speed = max(speeds.max() / best.laws.sum(axis=1).max(), 2 / model.end)
    rows = {
        k: y for name, x in best.constraints.items() for k, y in x.get("members", {name: x}).items()
    }
    prices = np.array([rows[label]["price"] for label in constraints.labels])
    prices *= model.constraint_sizes
    telling = np.maximum(np.abs(prices), cost / 20) / model.constraint_sizes
    budgets = _aimed_budgets(model, best, stoppable, telling)
    aimed = np.append(budgets, targets)
    chords = np.append(np.full(len(budgets), cost), _chords(model, best, cost))
    fading = model.fading(model.end)  # a terminal cost is discounted, and a price already is
    plans = [(model, best), *((x, y) for x in others if (y := _rough_plan(x)).feasible)]
    masses = np.array([_masses(*pair) for pair in plans])
    return Extent(
        masses[:, 0].min(axis=0).tolist(),
        masses[:, 1].max(axis=0).tolist(),
        masses[:, 2].max(axis=0).tolist(),
        urgency=float(min(URGENCY * speed, 2000 / model.end)),
        cost=cost,
        penalties=(DETERRENT * np.maximum(prices[constraints.rows("cap")], cost)).tolist(),
        lags=lags(model, probes),
        stoppable=stoppable,
        lasting=lasting_targets(model, probes),
        aimed=aimed.tolist(),
        stakes=(np.maximum(np.abs(prices[aimed]), chords / 20) / fading).tolist(),
        multipliers=(prices[aimed] / fading).tolist(),
        bends=[2 * BEND] * len(budgets) + _bends(model, best).tolist(),
    )


def _rough_plan(model: Model) -> Plan:
    return plan(model, tolerance=1e-3, effort=Effort.for_the_cost(model, guesses=2))


def _aimed_budgets(
    model: Model, best: Plan, stoppable: list[int], prices: np.ndarray
) -> np.ndarray:
    """All but those that are spent at full rate or not at all, whose V is smooth in what is left.

    With no horizon none is, since a fixed multiplier would make the problem depend on time.
    """
    rows, maximiser = model.constraints.rows("budget"), model.budget_maximiser
    if model.is_endless or not len(rows) or maximiser is None:
        return rows[: 0 if model.is_endless else None]

    def spending(t: Array, m: Array, p: Array, factor: Array) -> Array:
        u = maximiser(t, model.lifted(m), model.graph.prices(p), factor * prices[rows])
        return model.sides(t, m, u)[0][rows]

    nodes = np.linspace(0, len(best.times) - 1, 96).astype(int)
    points = best.times[nodes], best.laws[nodes], best.costates[nodes]
    factors, spent = np.resize([0.03, 0.3, 3], len(nodes)), jax.jit(jax.vmap(spending))
    one, other = (np.asarray(spent(*points, x)) for x in (factors, factors * (1 + 1e-6)))
    is_stepped = np.isclose(one, other, rtol=1e-10, atol=0).all(axis=0)
    return rows[~(is_stepped & np.isin(rows, stoppable))]


def _bends(model: Model, best: Plan) -> np.ndarray:
    """A network cannot resolve a bend that spans less than some per cents of the mass."""
    if not len(targets := model.constraints.rows("target")):
        return np.zeros(0)
    slopes = jax.jit(jax.jacfwd(partial(excess_of, model, targets, model.end)))(best.laws[-1])
    steepest = np.nan_to_num(np.abs(slopes), posinf=0).max(axis=1)
    return np.maximum(BEND * best.laws.sum(axis=1).max() * steepest, BEND)


def _chords(model: Model, best: Plan, cost: float) -> np.ndarray:
    """For each target, the spread of the costs over that of its excess, among a few flows."""
    if not len(targets := model.constraints.rows("target")):
        return np.zeros(0)
    constant = (model.control_set.sample(share) + 0 * best.controls for share in (0.1, 0.5, 0.9))
    flows = [follow(model, held(best.times, u), 0, model.initial, tolerance=1e-4) for u in constant]
    kept: list[Plan | Flow] = [best, *(flow for flow in flows if np.isfinite(flow.cost))]
    excess = jax.jit(partial(excess_of, model, targets, model.end))
    spread = np.ptp([excess(flow.laws[-1]) for flow in kept], axis=0)
    return max(np.ptp([flow.cost for flow in kept]), cost) / np.maximum(spread, 0.1)


def _masses(model: Model, best: Plan) -> tuple[list[float], list[float], list[float]]:
    space = model.state_space
    if not model.is_open:
        return space.masses.tolist(), space.masses.tolist(), space.masses.tolist()
    totals = space.component_masses(best.laws)
    lowest = np.where(space.is_open, MARGINS[0] * totals.min(axis=0), space.masses)
    highest = np.where(space.is_open, MARGINS[1] * totals.max(axis=0), space.masses)
    highest = np.where(space.is_open & (highest == 0), space.masses, highest)
    lowest, highest = (
        np.where(space.is_open, [float(f"{y:.3g}") for y in x], x) for x in (lowest, highest)
    )
    mean = best.laws.mean(axis=0) + 1e-9 * space.even
    fullest = mean * (highest / (space.component_masses(mean[None])[0] + 1e-300))[space.component]
    flow = follow(model, best.policy, 0, fullest, tolerance=1e-4)
    reached = np.minimum(space.component_masses(flow.laws).max(axis=0), 50 * highest)
    return lowest.tolist(), highest.tolist(), np.where(space.is_open, 2 * reached, highest).tolist()


def _refuse_untrainable(model: Model) -> None:
    constraints = model.constraints
    for row in (k for k in constraints.rows("cap") if constraints.equal[k]):
        raise ProblemError(
            f"train cannot take '{constraints.names[row]}', an equality on the state, since almost "
            "no start would keep it. Write it as two bounds with room between, or use `plan`."
        )
