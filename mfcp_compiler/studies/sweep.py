"""Plans for many values of the parameters, with one compilation."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import cores, on_threads
from mfcp_compiler.model.variation import Variation, corners, require_rates
from mfcp_compiler.planning.result import Plan
from mfcp_compiler.studies.branches import Stretch
from mfcp_compiler.studies.question import Question
from mfcp_compiler.tables.ranges import Scenarios

if TYPE_CHECKING:
    import pandas as pd

_STRETCHES = 4
"""Of each line, at least."""
_KEPT = 5
"""Plans, for the figure."""
_RESULTS = ("cost", "error", "terms", "prices", "status", "reason")

Row = dict[str, Any]


@dataclass(eq=False, repr=False)
class Sweep:
    scenarios: Scenarios
    model: Model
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
        for name in model.term_names:
            found[f"cost[{name}]"] = [row["terms"].get(name, np.nan) for row in rows]
        for name in dict.fromkeys(model.constraints.names):
            found[f"price[{name}]"] = [row["prices"].get(name, np.nan) for row in rows]
        return found | {key: [row[key] for row in rows] for key in ("status", "reason")}

    def to_frame(self) -> "pd.DataFrame":
        """The columns that `--csv` writes."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    def __repr__(self) -> str:
        return f"<Sweep of {', '.join(self.scenarios.names)}: {len(self.rows)} rows>"


def _apart(name: str) -> str:
    """A parameter that is named like a result is told apart from it."""
    return f"parameter {name}" if name in _RESULTS else name


@dataclass
class Sweeper:
    result: Sweep
    models: Variation
    question: Question
    on_row: Callable[[Sweep, Row], None]
    lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self) -> Sweep:
        """Ctrl-C gives the rows that are done."""
        scenarios = self.result.scenarios
        with suppress(ProblemError):  # what is read off the first model then suits most rows
            self.models.at(np.median(scenarios.values, axis=0))
        if scenarios.shape:
            require_rates(self.models, corners(scenarios.values.min(0), scenarios.values.max(0)))
        try:
            if scenarios.shape is None:
                rows = range(len(scenarios.values))
                for _ in on_threads(self._alone, rows, workers=cores()):
                    pass
            lines = _lines(scenarios)
            while some := list(islice(lines, 4 * cores())):
                self._along(some)
        except KeyboardInterrupt:
            self.result.interrupted = True
        return self.result

    def _alone(self, row: int) -> None:
        self._solve(row, None, True)

    def _along(self, lines: list[tuple[np.ndarray, np.ndarray]]) -> None:
        count, length = max(_STRETCHES, -(-2 * cores() // len(lines))), len(lines[0][0])
        marks = np.unique(np.linspace(0, length - 1, count + 1).round().astype(int))
        ends = [row for rows, _ in lines for row in rows[marks]]
        search = partial(self._solve, neighbour=None, in_full=True)
        plans = dict(zip(ends, on_threads(search, ends, workers=cores()), strict=True))
        stretches = [
            Stretch(rows[a : b + 1], positions[a : b + 1], (plans[rows[a]], plans[rows[b]]))
            for rows, positions in lines
            for a, b in pairwise(marks)
        ]
        list(on_threads(lambda x: x.fill(self._solve), stretches, workers=cores()))

    def _solve(self, row: int, neighbour: Plan | None, in_full: bool) -> Plan | None:
        result, scenarios = self.result, self.result.scenarios
        given: Row = {name: x[row] for name, x in scenarios.labels.items()}
        given |= dict(zip(scenarios.names, scenarios.values[row].tolist(), strict=True))
        found = {"cost": np.nan, "error": np.nan, "terms": {}, "prices": {}}
        try:
            model = self.models.at(scenarios.values[row])
            best = self.question.plan(model, neighbour, in_full)
            if not (in_full or best.settled):
                best = self.question.plan(model, neighbour)
            found |= _outcome(best)
        except ProblemError as error:
            best, found = None, found | {"status": "failed", "reason": str(error)}
        best = best if best and best.feasible else None
        with self.lock:
            result.rows[row] = {_apart(name): x for name, x in given.items()} | found
            if best and row in np.linspace(0, len(scenarios.values) - 1, _KEPT).round():
                result.plans[row] = best
            self.on_row(result, result.rows[row])
        return best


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


def _lines(scenarios: Scenarios) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Along a grid's longest axis: the rows, and that parameter's rising values."""
    if not (shape := scenarios.shape):
        return
    axis = int(np.argmax(shape))
    numbers = np.moveaxis(np.arange(len(scenarios.values)).reshape(shape), axis, -1)
    for rows in numbers.reshape(-1, shape[axis]):
        order = np.argsort(scenarios.values[rows, axis], kind="stable")
        yield rows[order], scenarios.values[rows[order], axis]
