"""What training must settle about an open or constrained problem, read off a rough plan."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.equations.excess import Probes, excess_of, lags, lasting_targets
from mfcp_compiler.errors import Infeasible, ProblemError
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.model import Model
from mfcp_compiler.planning.plan import Effort, Plan, plan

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
    penalties: list[float]
    """For each share of its size by which a constraint is broken.

    It is 0 for a resource, a target, and a budget whose spending can always be stopped.
    """
    lags: list[int]
    """For each cap, how many of its derivatives in time hold no control."""
    stakes: list[float] = field(default_factory=list)
    multipliers: list[float] = field(default_factory=list)
    """For each target, the middle of the multipliers that are trained, and that at `initial`."""
    bends: list[float] = field(default_factory=list)
    """For each target, the miss over which the slope of its cost changes."""
    lasting: list[int] = field(default_factory=list)
    """The targets whose excess never falls, so that every start must keep them."""


def extent_of(model: Model) -> Extent:
    constraints, probes = model.constraints, Probes.of(model)
    stoppable, targets = _stoppable(model, probes), constraints.rows("target")
    best = plan(model, tolerance=1e-3, effort=Effort.for_the_cost(model, guesses=2))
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
    penalties = DETERRENT * np.maximum(np.abs(prices), cost)
    penalties[constraints.rows("resource", "target")] = 0
    penalties[constraints.rows("budget")[stoppable]] = 0
    stakes = np.maximum(np.abs(prices[targets]), _chords(model, best, cost) / 20)
    fading = model.fading(model.end)  # a terminal cost is discounted, and a price already is
    return Extent(
        *_masses(model, best),
        float(min(URGENCY * speed, 2000 / model.end)),
        cost,
        penalties.tolist(),
        lags(model, probes),
        (stakes / fading).tolist(),
        (prices[targets] / fading).tolist(),
        _bends(model, best).tolist(),
        lasting_targets(model, probes),
    )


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
    held = (model.control_set.sample(share) + 0 * best.controls for share in (0.1, 0.5, 0.9))
    flows = [
        follow(model, Partial(_held, best.times, u), 0, model.initial, tolerance=1e-4) for u in held
    ]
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
    flow = follow(model, Partial(_held, best.times, best.controls), 0, fullest, tolerance=1e-4)
    reached = np.minimum(space.component_masses(flow.laws).max(axis=0), 50 * highest)
    return lowest.tolist(), highest.tolist(), np.where(space.is_open, 2 * reached, highest).tolist()


def _held(times: Array, controls: Array, t: Array, m: Array) -> Array:
    return controls[jnp.searchsorted(times[1:-1], t, side="right")]


def _stoppable(model: Model, probes: Probes) -> np.ndarray:
    """For each budget, whether its spending can be stopped at every point that is tried."""
    constraints = model.constraints
    for row in (k for k in constraints.rows("cap") if constraints.equal[k]):
        raise ProblemError(
            f"train cannot take '{constraints.names[row]}', an equality on the state, since almost "
            "no start would keep it. Write it as two bounds with room between, or use `plan`."
        )
    if not len(rows := constraints.rows("budget")):
        return np.zeros(0, bool)

    def spending(t: Array, m: Array, u: Array) -> tuple[Array, Array]:
        least, dear = u, jnp.full(len(rows), 1e30)
        if model.budget_maximiser:
            least = model.budget_maximiser(t, model.lifted(m), jnp.zeros(model.graph.shape), dear)
        return model.sides(t, m, u)[0][rows], model.sides(t, m, least)[0][rows]

    tried, least = jax.jit(jax.vmap(spending))(*probes)
    small = 1e-12 * model.allowances / model.end
    for row in rows[(np.min(tried, axis=0) < -small) | (model.allowances <= 0)]:
        raise ProblemError(
            f"train needs the budget '{constraints.names[row]}' to be above 0, and what it "
            "integrates never to be negative. Add a constant c to that, and c * T to the bound."
        )
    return (np.max(least, axis=0) <= small) & (np.take(constraints.signs, rows) == "<=")
