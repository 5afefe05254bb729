"""The user's formulas in NumPy. This route shares no code with the printer or the sup rules."""

from dataclasses import replace

import numpy as np
import sympy as sp

from mfcp_compiler.problem import Form
from mfcp_compiler.problem.evaluate import TRIAL, Evaluator, Grid, evaluate
from mfcp_compiler.problem.form import Cost, Members
from mfcp_compiler.problem.nodes import Mass
from mfcp_compiler.problem.nodes import t as time


class Formulas:
    """A control is one vector: the families in their order, each in its members' order."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.lower, self.upper = (
            np.concatenate(
                [[], *(evaluate(form, getattr(c, end), c.members) for c in form.controls)]
            )
            for end in ("lower", "upper")
        )
        self._evaluator = Evaluator.of(form)
        self._ends = [
            (self._positions(edge.source, edge.members), self._positions(edge.target, edge.members))
            for edge in form.edges
        ]

    def gains(
        self, t: float, m: np.ndarray, p: np.ndarray, controls: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """-sum_j Q_ij (p_j - p_i) - f_i for each control, and its terms' sizes: (trials, d)."""
        evaluator, trials = self._at(m, controls), len(controls)
        terms, p = self._costs(evaluator, self.form.running, t, trials), np.append(p, 0)
        for edge, (source, target) in zip(self.form.edges, self._ends, strict=True):
            rates = _values(evaluator, edge.rate, edge.members, t, trials)
            terms.append((source, rates * (p[target] - p[source])))
        sizes = [(states, abs(values)) for states, values in terms]
        return -self._by_state(terms, m, trials), self._by_state(sizes, m, trials)

    def terminal_costs(self, m: np.ndarray) -> np.ndarray:
        terms = self._costs(replace(self._evaluator, m=m), self.form.terminal, self.form.horizon, 1)
        return self._by_state(terms, m, 1)[0]

    def sides(self, t: float, m: np.ndarray, controls: np.ndarray) -> list[np.ndarray]:
        """The left side and the bound of each constraint, (trials, n)."""
        evaluator, constraints = self._at(m, controls), self.form.constraints
        return [
            np.hstack(
                [
                    _values(evaluator, getattr(x, side), x.members, t, len(controls))
                    for x in constraints
                ]
            )
            for side in ("left", "bound")
        ]

    def _at(self, m: np.ndarray, controls: np.ndarray) -> Evaluator:
        families = self.form.controls
        parts = np.split(controls, np.cumsum([len(c.members) for c in families], dtype=int), axis=1)
        given = {c.name: (c.members, part) for c, part in zip(families, parts, strict=False)}
        return replace(self._evaluator, m=m, controls=given)

    def _costs(
        self, evaluator: Evaluator, costs: tuple[Cost, ...], t: float, trials: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (
                self._positions(cost.state, cost.members),
                _values(evaluator, cost.formula, cost.members, t, trials),
            )
            for cost in costs
        ]

    def _positions(self, state: Mass | None, members: Members) -> np.ndarray:
        if state is None:
            return np.full(len(members), self.form.size)
        return self._evaluator.listed(self.form.position(state), members).astype(int)

    def _by_state(self, terms: list[tuple], m: np.ndarray, trials: int) -> np.ndarray:
        """What falls to no state is shared among all heads."""
        total = np.zeros((self.form.size + 1, trials))
        for states, values in terms:
            np.add.at(total, states, values.T)
        return (total[:-1] + total[-1:] / (m.sum() if self.form.is_open else 1)).T


def _values(
    evaluator: Evaluator, formula: sp.Expr, members: Members, t: float, trials: int
) -> np.ndarray:
    """(trials, len(members))."""
    grid = Grid({**members.columns(), time: np.asarray(t), TRIAL: np.arange(trials)[:, None]}, 2)
    return np.broadcast_to(evaluator(formula, grid), (trials, len(members)))
