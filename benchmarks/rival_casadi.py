"""A problem as CasADi's users write it: multiple shooting on an even mesh, solved by IPOPT."""

import operator
import time
from dataclasses import dataclass
from functools import reduce

import casadi as ca
import numpy as np
import sympy as sp

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.problem.evaluate import Evaluator, Grid, is_fixed
from mfcp_compiler.problem.form import Members
from mfcp_compiler.problem.nodes import Control, EdgeSum, Mass, RangeSum, Series, i, t
from mfcp_compiler.problem.operations import OPERATIONS

_FUNCTIONS = {
    "add": operator.add, "multiply": operator.mul, "abs": ca.fabs, "maximum": ca.fmax,
    "minimum": ca.fmin, "less": ca.lt, "less_equal": ca.le, "greater": ca.gt,
    "greater_equal": ca.ge, "equal": ca.eq, "not_equal": ca.ne, "logical_and": ca.logic_and,
    "logical_or": ca.logic_or, "logical_not": ca.logic_not, "mod": ca.fmod,
}  # fmt: skip
_EXPANDED = 40
"""Up to so many states and controls, the whole mesh is unrolled, which IPOPT evaluates faster."""


class Formulas:
    """The problem's own formulas, written out for each member."""

    def __init__(self, model: CompiledModel) -> None:
        self.form, self.fixed = model.problem.form, Evaluator.of(model.problem.form)
        members = [(x.name, *at.values()) for x in self.form.controls for at in _each(x.members)]
        self.places = {member: k for k, member in enumerate(members)}
        self.t, self.m = ca.SX.sym("t"), ca.SX.sym("m", model.size)
        self.u = ca.SX.sym("u", len(members))

    def __call__(self, x: sp.Basic, at: dict) -> ca.SX | float:
        if is_fixed(x):
            return float(self.fixed(x, Grid({k: np.array([n]) for k, n in at.items()})).item())
        if x == t:
            return self.t
        if isinstance(x, Mass):
            return self.m[int(self(self.form.position(x), at))]
        if isinstance(x, Control):
            return self.u[self.places[x.name, *(int(self(k, at)) for k in x.subscripts)]]
        if isinstance(x, Series):
            data = self.form.series[x.name]
            if data.interp == "step":
                return ca.pw_const(self.t, data.times[1:], data.values)
            return ca.pw_lin(
                ca.fmin(ca.fmax(self.t, data.times[0]), data.times[-1]), data.times, data.values
            )
        if isinstance(x, RangeSum | EdgeSum):
            source, target = (
                self.form.graph.columns().values() if isinstance(x, EdgeSum) else (0, 0)
            )
            values = x.range if isinstance(x, RangeSum) else target[source == at[i]]
            return sum(self(x.body, at | {x.index: k}) for k in values)
        if isinstance(x, sp.Piecewise):
            (value, test), *others = (pair.args for pair in x.args)
            rest = sp.Piecewise(*others, evaluate=False) if others[1:] else others[0][0]
            if is_fixed(test):
                return self(value if self(test, at) else rest, at)
            return ca.if_else(self(test, at), self(value, at), self(rest, at))
        name, parts = OPERATIONS[type(x)].array, [self(part, at) for part in x.args]
        function = _FUNCTIONS.get(name) or getattr(ca, name)
        return reduce(function, parts) if parts[1:] else function(*parts)

    def weight(self, state: Mass | None, at: dict) -> ca.SX | float:
        return 1.0 if state is None else self(state, at)

    def cost(self, costs: tuple) -> ca.SX:
        paid = (
            self.weight(x.state, at) * self(x.formula, at) for x in costs for at in _each(x.members)
        )
        return sum(paid, ca.SX(0))

    def drift(self) -> ca.SX:
        drift = ca.SX.zeros(self.form.size + 1)
        for edge in self.form.edges:
            for at in _each(edge.members):
                flux = self.weight(edge.mover, at) * self(edge.rate, at)
                for end, sign in ((edge.source, -1), (edge.target, 1)):
                    drift[int(self(self.form.position(end), at))] += sign * flux
        return drift[:-1]

    def excesses(self, *kinds: str) -> ca.SX:
        chosen = (x for x in self.form.constraints if x.kind in kinds)
        return ca.vertcat(
            ca.SX(0, 1), *(self(x.excess, at) for x in chosen for at in _each(x.members))
        )


@dataclass
class Result:
    cost: float
    seconds: float
    """Of the solve alone: building the graph and its derivatives is left out."""
    solved: bool
    found: dict


def solve(model: CompiledModel, cells: int, seconds: float, warm: Result | None = None) -> Result:
    """One Runge-Kutta step for each cell, from the flow under a constant control.

    Or from the controls, states and multipliers of a `warm` result, with a small barrier.
    """
    f, d, constraints = Formulas(model), model.size, model.constraints
    slopes = ca.vertcat(
        f.drift(), f.excesses("budget"), ca.exp(-model.discount * f.t) * f.cost(f.form.running)
    )
    field = ca.Function("field", [f.t, f.m, f.u], [slopes])
    ends, x = ca.SX.sym("ends", 2), ca.SX.sym("x", slopes.numel() - 1)
    h, ks = ends[1] - ends[0], [0 * slopes]
    for share in (1e-9, 0.5, 0.5, 1 - 1e-9):
        ks.append(field(ends[0] + share * h, x[:d] + share * h * ks[-1][:d], f.u))
    change = h / 6 * (ks[1] + 2 * ks[2] + 2 * ks[3] + ks[4])
    limits = ca.Function("limits", [f.t, f.m, f.u], [f.excesses("resource"), f.excesses("cap")])
    rows = ca.vertcat(limits(ends[0], x[:d], f.u)[0], limits(ends[1], x[:d] + change[:d], f.u)[1])
    step = ca.Function("step", [x, ends, f.u], [x + change[:-1], change[-1], rows])
    final = ca.Function("final", [f.m], [f.cost(f.form.terminal), f.excesses("target")])

    nodes = np.union1d(np.linspace(0, model.end, cells + 1), model.jumps)
    spans, n = np.array([nodes[:-1], nodes[1:]]), len(nodes) - 1
    states, controls = ca.MX.sym("x", x.numel(), n), ca.MX.sym("u", f.u.numel(), n)
    first = np.append(
        model.initial, -(constraints.orientation[constraints.rows("budget")] * model.allowances)
    )
    after, paid, broken = step.map(n)(ca.horzcat(first, states[:, :-1]), spans, controls)
    terminal, missed = final(states[:d, -1])
    bounded = ca.vertcat(ca.vec(broken), states[d:, -1], missed)
    problem = {
        "x": ca.veccat(states, controls),
        "f": ca.sum2(paid) + model.fading(model.end) * terminal,
        "g": ca.veccat(after - states, bounded),
    }
    options = {"print_level": 0, "sb": "yes", "max_wall_time": seconds, "bound_relax_factor": 0}
    if warm:
        pushes = ("bound_push", "mult_bound_push", "slack_bound_push")
        options |= {f"warm_start_{x}": 1e-6 for x in pushes}
        options |= {"warm_start_init_point": "yes", "mu_init": 1e-6}
    expand = x.numel() + f.u.numel() <= _EXPANDED
    solver = ca.nlpsol(
        "solver", "ipopt", problem, {"ipopt": options, "print_time": False, "expand": expand}
    )

    lower, upper = (np.asarray(model.listed_controls(x)) for x in (model.lower, model.upper))
    guess = np.tile((lower + np.minimum(upper - lower, 1) / 10)[:, None], n)
    rolled = step.mapaccum(n)(first, spans, guess)[0]
    free = np.full(states.numel(), np.inf)
    start = {"x0": ca.veccat(rolled, guess)}
    if warm:
        start = {f"{key}0": warm.found[key] for key in ("x", "lam_x", "lam_g")}
    began = time.perf_counter()
    found = solver(
        **start,
        lbx=np.append(-free, np.tile(lower, n)),
        ubx=np.append(free, np.tile(upper, n)),
        lbg=np.append(np.zeros(states.numel()), np.full(bounded.numel(), -np.inf)),
        ubg=0,
    )
    spent = time.perf_counter() - began
    return Result(float(found["f"]), spent, solver.stats()["success"], found)


def to_accuracy(
    model: CompiledModel, true: float, accuracy: float, seconds: float
) -> tuple[int, Result, float]:
    """On meshes that double until one is accurate or too slow: its cells, result and error."""
    for cells in 25 * 2 ** np.arange(9):
        found = solve(model, cells, seconds)
        error = abs(found.cost / true - 1)
        if (found.solved and error <= accuracy) or found.seconds > seconds / 2:
            break
    return cells, found, error


def _each(members: Members) -> list[dict]:
    columns = members.columns()
    return [{k: int(x[n]) for k, x in columns.items()} for n in range(len(members))]
