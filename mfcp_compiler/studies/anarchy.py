"""Selfish agents beside the planner: the price of anarchy, and the tolls that remove it."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfcp_compiler.games.equilibria import Equilibrium
from mfcp_compiler.games.tolls import Tolls, tolls_for
from mfcp_compiler.model import Model
from mfcp_compiler.model.columns import Columns, Tabular
from mfcp_compiler.planning.result import Guess, Plan
from mfcp_compiler.planning.watch import Watch
from mfcp_compiler.studies.question import Question


@dataclass(frozen=True, eq=False, repr=False)
class Anarchy(Tabular):
    """It speaks for its cheapest equilibrium: `cost`, `values`, `final`, `times`, `laws`, ..."""

    equilibria: tuple[Equilibrium, ...]
    """The cheapest first. If none could be proved, this holds the nearest miss."""
    optimum: Plan
    tolls: Tolls | None = None
    interrupted: bool = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "equilibria":
            raise AttributeError(name)
        return getattr(self.equilibria[0], name)

    @property
    def optimal_cost(self) -> float:
        return self.optimum.cost

    @property
    def excess_cost(self) -> float:
        """Of the cheapest equilibrium over the optimum."""
        return self.equilibria[0].social_cost - self.optimal_cost

    @property
    def price_of_anarchy(self) -> float | None:
        return self.ratio(self.equilibria[0])

    @property
    def worst_price_of_anarchy(self) -> float | None:
        return self.ratio(self.equilibria[-1])

    def ratio(self, equilibrium: Equilibrium) -> float | None:
        """None unless both costs are positive."""
        costs = equilibrium.social_cost, self.optimal_cost
        return costs[0] / costs[1] if min(costs) > 0 else None

    def columns(self) -> Columns:
        """Tolls need finer times than the equilibrium does, which is then read between its own."""
        if not self.tolls:
            return self.equilibria[0].columns()
        finer = self.equilibria[0].at(np.union1d(self.tolls.times, self.times))
        return finer.columns() | self.tolls.at(finer.times)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        return (
            f"<Anarchy: {len(self.equilibria)} × {self.equilibria[0]!r}, beside {self.optimum!r}>"
        )


def anarchy_of(
    model: Model,
    question: Question,
    guess: Guess | None = None,
    tolls: bool = False,
    watch: Watch | None = None,
) -> Anarchy:
    """The planner works beside the search for equilibria, and stops when that is stopped."""
    own = watch or Watch()
    beside = Watch(own.seconds, began=own.began)
    with ThreadPoolExecutor(1) as pool:
        planning = pool.submit(question.plan, model, guess, watch=beside)
        try:
            found = question.equilibria(model, guess, watch)
            try:
                wait([planning] * (not own.interrupted))
            except KeyboardInterrupt as stop:
                own.why(stop)
        finally:
            beside.seconds = 0
    best = planning.result()
    if not own.interrupted:
        best = at_most(model, question, best, found[0], watch)
    return Anarchy(tuple(found), best, tolls_for(model, best) if tolls else None, own.interrupted)


def at_most(
    model: Model, question: Question, best: Plan, cheapest: Equilibrium, watch: Watch | None = None
) -> Plan:
    """A planner could order the equilibrium's flow, so a dearer plan is only a local optimum."""
    if best.cost - best.error <= cheapest.social_cost + cheapest.error:
        return best
    return min(best, question.plan(model, cheapest, watch=watch), key=lambda x: x.cost)
