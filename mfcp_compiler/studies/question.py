"""One start, and how closely to plan from it, at any values of the parameters."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.backflow import require_no_backflow
from mfcp_compiler.games.empty_states import require_finite_where_empty
from mfcp_compiler.games.equilibria import Equilibrium, equilibria
from mfcp_compiler.model import Model
from mfcp_compiler.model.given import start_of
from mfcp_compiler.planning.mesh import middles
from mfcp_compiler.planning.plan import TOLERANCE, Effort, plan, tracked
from mfcp_compiler.planning.result import Guess, Plan
from mfcp_compiler.planning.tail import with_tail
from mfcp_compiler.planning.watch import Watch
from mfcp_compiler.tables.budgets import Left


@dataclass(frozen=True)
class Question:
    t: float = 0.0
    initial: Any = None
    left: Left = None
    every: float | None = None
    tolerance: float = TOLERANCE

    @classmethod
    def asked(
        cls, t: float, initial: Any, left: Left, every: float | None, tolerance: float | None
    ) -> Question:
        return cls(t, initial, left, every, TOLERANCE if tolerance is None else tolerance)

    def __post_init__(self) -> None:
        require_positive("tolerance", self.tolerance or 0)
        require_positive("every", self.every)

    def plan(
        self,
        model: Model,
        guess: Guess | None = None,
        in_full: bool = True,
        watch: Watch | None = None,
    ) -> Plan:
        """Unless `in_full`, the guess is the only one."""
        t, m, left = start_of(model, self.t, self.initial, self.left)
        effort = None if in_full else Effort.for_the_cost(model, guesses=0)
        options: dict = {"every": self.every, "tolerance": self.tolerance, "effort": effort}
        best = (
            None
            if in_full or not isinstance(guess, Plan)
            else tracked(guess, model, m, self.tolerance)
        )
        best = best or plan(model, t, m, left=left, guess=guess, watch=watch, **options)
        if not best.feasible:
            return best
        if not best.settled and model.hamiltonian(t, m, np.zeros(model.size)) == np.inf:
            raise ProblemError(
                "the cost keeps falling, and the running cost has no lower bound at this start: "
                "V may be -inf. Bound the controls, or make their cost grow."
            )
        require_no_backflow(model, middles(best.times), middles(best.laws), best.controls)
        return with_tail(model, best) if model.is_endless and model.is_open else best

    def equilibria(
        self, model: Model, guess: Guess | None = None, watch: Watch | None = None
    ) -> list[Equilibrium]:
        t, m, _ = start_of(model, self.t, self.initial)
        found = equilibria(model, t, m, self.tolerance, guess=guess, watch=watch)
        for x in found:
            require_finite_where_empty(model, x.times, x.laws, x.controls)
        return found


def require_positive(name: str, x: Any) -> None:
    if x is not None and not (isinstance(x, Real) and 0 < float(x) < np.inf):
        raise ProblemError(f"{name} must be a positive number, not {x!r}.")
