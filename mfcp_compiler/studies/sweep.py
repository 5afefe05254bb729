"""Plans for many values of the parameters, with one compilation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy import pandas as pd

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.codegen.compiled_variation import variation
from mfcp_compiler.compiler import restore, store
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.variation import Variation, corners, require_rates
from mfcp_compiler.planning.result import Plan
from mfcp_compiler.studies.anarchy import Anarchy, at_most
from mfcp_compiler.studies.branches import Task, tasks_of
from mfcp_compiler.studies.crew import Crew
from mfcp_compiler.studies.question import Question
from mfcp_compiler.tables.scenarios import Scenarios

_KEPT = 5
"""Plans, for the figure."""
_OF_A_GAME = (
    "optimal_cost",
    "excess_cost",
    "price_of_anarchy",
    "worst_price_of_anarchy",
    "exploitability",
    "equilibria",
)
_RESULTS = ("cost", "error", "terms", "prices", "status", "reason", *_OF_A_GAME)

Row = dict[str, Any]


@dataclass(eq=False, repr=False)
class Sweep:
    scenarios: Scenarios
    model: Model
    game: bool = False
    rows: dict[int, Row] = field(default_factory=dict)
    """Those that are done, by their number."""
    plans: dict[int, Plan] = field(default_factory=dict)
    """Of a few rows, spread evenly."""
    interrupted: bool = False

    @property
    def table(self) -> list[Row]:
        """In order. A row that failed has the cost NaN, and says why in `reason`."""
        return [self.rows[k] for k in sorted(self.rows)]

    @property
    def costs(self) -> np.ndarray:
        """Shaped like the grid. It is NaN where a row failed or was not reached."""
        costs = np.full(len(self.scenarios.values), np.nan)
        costs[list(self.rows)] = [row["cost"] for row in self.rows.values()]
        return costs.reshape(self.scenarios.shape or -1)

    def columns(self, rows: list[Row] | None = None) -> dict[str, list]:
        rows, model = self.table if rows is None else rows, self.model
        given = map(_apart, [*self.scenarios.labels, *self.scenarios.names])
        found = {key: [row[key] for row in rows] for key in (*given, "cost", "error")}
        found |= {key: [row[key] for row in rows] for key in _OF_A_GAME * self.game}
        for name in model.term_names:
            found[f"cost[{name}]"] = [row["terms"].get(name, np.nan) for row in rows]
        for name in dict.fromkeys(model.constraints.names):
            found[f"price[{name}]"] = [row["prices"].get(name, np.nan) for row in rows]
        return found | {key: [row[key] for row in rows] for key in ("status", "reason")}

    def to_frame(self) -> pd.DataFrame:
        """The columns that `--csv` writes."""
        return pd.DataFrame(self.columns())

    def __repr__(self) -> str:
        return f"<Sweep of {', '.join(self.scenarios.names)}: {len(self.rows)} rows>"


def _apart(name: str) -> str:
    """A parameter that is named like a result is told apart from it."""
    return f"parameter {name}" if name in _RESULTS else name


def swept(
    model: CompiledModel,
    scenarios: Scenarios,
    question: Question,
    game: bool,
    on_row: Callable[[Sweep, Row], None],
) -> Sweep:
    """Ctrl-C gives the rows that are done."""
    result, planner = Sweep(scenarios, model, game), _Planner(model, scenarios, question, game)
    models = planner.models
    if scenarios.shape:
        require_rates(models, corners(scenarios.values.min(axis=0), scenarios.values.max(axis=0)))

    def take(found: tuple[int, Row, Plan | None]) -> int:
        number, row, plan = found
        if number not in result.rows:
            result.rows[number] = row
            result.plans |= {number: plan} if plan else {}
            on_row(result, row)
        return len(scenarios.values) - len(result.rows)

    try:
        Crew(planner, tasks_of(scenarios), take).run()
    except KeyboardInterrupt:
        result.interrupted = True
    return result


@dataclass
class _Planner:
    model: CompiledModel
    scenarios: Scenarios
    question: Question
    game: bool

    @cached_property
    def models(self) -> Variation:
        models = variation(self.model, self.scenarios.names)
        with suppress(ProblemError):  # what is read off the first model then suits most rows
            models.at(np.median(self.scenarios.values, axis=0))
        return models

    def __reduce__(self) -> tuple:
        return _restored, (store(self.model), self.scenarios, self.question, self.game)

    def warm_up(self) -> None:
        self._solve(lambda found: None, len(self.scenarios.values) // 2, None, True)

    def __call__(self, task: Task, emit: Callable) -> list[Task]:
        return task(partial(self._solve, emit))

    def _solve(
        self, emit: Callable, row: int, neighbour: Plan | None, in_full: bool
    ) -> Plan | None:
        scenarios = self.scenarios
        given: Row = {name: x[row] for name, x in scenarios.labels.items()}
        given |= dict(zip(scenarios.names, scenarios.values[row].tolist(), strict=True))
        found = {"cost": np.nan, "error": np.nan, "terms": {}, "prices": {}}
        found |= dict.fromkeys(_OF_A_GAME * self.game, np.nan)
        try:
            model = self.models.at(scenarios.values[row])
            best = self.question.plan(model, neighbour, in_full)
            if not (in_full or best.settled):
                best = self.question.plan(model, neighbour)
            if self.game:
                selfish = self.question.equilibria(model)
                best = at_most(model, self.question, best, selfish[0])
            found |= _of_a_game(Anarchy(tuple(selfish), best)) if self.game else _outcome(best)
        except ProblemError as error:
            best, found = None, found | {"status": "failed", "reason": str(error)}
        best = best if best and best.feasible else None
        is_kept = row in np.linspace(0, len(scenarios.values) - 1, _KEPT).round()
        emit(
            (int(row), {_apart(k): x for k, x in given.items()} | found, best if is_kept else None)
        )
        return best


def _restored(stored: tuple, scenarios: Scenarios, question: Question, game: bool) -> _Planner:
    return _Planner(restore(*stored), scenarios, question, game)


def _of_a_game(found: Anarchy) -> Row:
    if not found.proved:
        return {"status": "not proved", "reason": f"a best reply gains {found.exploitability:.1e}"}
    row = _outcome(found.optimum) | {"equilibria": len(found.equilibria)}
    figures = {key: getattr(found, key) for key in ("cost", "error", "terms", *_OF_A_GAME[:-1])}
    return row | {key: np.nan if x is None else x for key, x in figures.items()}


def _outcome(best: Plan) -> Row:
    if not best.feasible:
        return {"status": "infeasible", "reason": best.reason}
    return {
        "cost": best.cost,
        "error": best.error,
        "terms": best.terms,
        "prices": {name: x["price"] for name, x in best.constraints.items()},
        "status": "settled" if best.settled else "not settled",
        "reason": best.reason,
    }
