"""The commands that read a run: eval, verify and report."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option
lazy import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.cli.options import (
    LAW_HELP,
    AsJson,
    Left,
    Run,
    Seed,
    Values,
    named_values,
    opened,
    unless_infeasible,
)
from mfcp_compiler.cli.printing import entries, note, show
lazy from mfcp_compiler.cli.progress import progress_bar
lazy from mfcp_compiler.model.columns import control_columns, point_columns, value_columns
lazy from mfcp_compiler.model.given import points_of
lazy from mfcp_compiler.runs.answers import cost_and_error, feasible
lazy from mfcp_compiler.tables import read_points, write_csv
lazy from mfcp_compiler.tables.points import read_columns, read_left


def evaluate(
    run: Run,
    t: Annotated[float | None, Option("--t", help="The time. [default: 0]")] = None,
    m: Annotated[
        str | None, Option("--m", metavar="LAW", help=f"The law, or N agents' counts: {LAW_HELP}")
    ] = None,
    left: Left = None,
    values: Values = None,
    points: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Columns t and m[NAME]. Prints CSV with a column `value`."),
    ] = None,
    controls: Annotated[
        bool, Option("--controls", help="With --points, add a column for each control.")
    ] = False,
    polish: Annotated[
        bool, Option("--polish", help="Optimise from the feedback, for V to about 1e-6.")
    ] = False,
    rounds: Annotated[
        bool, Option("--round", help="For N agents, take the nearest counts.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give V and the optimal controls at one point, or many."""
    if points and (t, m) != (None, None):
        raise mfcp.ProblemError("give either --points, or --t and --m.")
    if points:
        _evaluate_file(
            opened(run), points, left, named_values(values), controls, polish, rounds, as_json
        )
    else:
        with unless_infeasible(as_json):
            solution = opened(run).at(**named_values(values))
            _evaluate_point(solution, t or 0.0, solution.law_of(m, rounds), left, polish, as_json)


def verify(
    run: Run,
    reference: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="True values: columns t, m[NAME], and V or U[NAME]."),
    ] = None,
    accept: Annotated[float, Option(metavar="E", help="The most error to accept.")] = 1e-2,
    seconds: Annotated[
        float, Option(metavar="S", help="Without a table: about how long to measure for.")
    ] = 60,
    seed: Seed = 0,
    left: Left = None,
    values: Values = None,
    as_json: AsJson = False,
) -> None:
    """Measure a run's true error."""
    solution = mfcp.load_run(run)
    with progress_bar("Measuring the error") as advance:
        verdict = mfcp.verify(
            solution,
            reference,
            accept=accept,
            seconds=seconds,
            seed=seed,
            left=left,
            on_progress=advance,
            **named_values(values),
        )
    show(as_json, asdict(verdict), str(verdict), passed=verdict.accepted)


def report(run: Run, as_json: AsJson = False) -> None:
    """Write one self-contained HTML page, and each figure as a file."""
    solution = mfcp.load_run(run)
    note("Drawing the figures.")
    path = mfcp.report(solution, run / "report")
    show(as_json, {"path": str(path)}, str(path))


def _evaluate_point(
    solution: mfcp.Solution, t: float, law: str | None, left: Left, polish: bool, as_json: bool
) -> None:
    model = solution.model
    _, m, remaining = points_of(model, t, law, left)
    data: dict[str, Any] = {"t": t, "m": m}
    if solution.agents:
        data["counts"] = (solution.agents * m).round().astype(int)
    if len(remaining):
        data["left"] = dict(zip(model.constraints.budgets, remaining, strict=True))
    if solution.ranges:
        data["parameters"] = dict(zip(solution.ranges, solution.chosen({}), strict=True))
    if polish:
        best = feasible(*solution.polished(t, m, left))
        data |= {"value": best.cost, "error": best.error}
    else:
        data["value"] = solution.value(t, m, left)
    if solution.kind == "game":
        data["values"] = best.values if polish else solution.values(t, m)
    if as_json:
        more = {
            "gradient": solution.gradient(t, m, left),
            "controls": solution.controls(t, m, left),
        }
        more |= {"sensitivities": solution.sensitivities(t, m, left)} if solution.ranges else {}
        show(True, data | more)
    else:
        error = f" ± {data['error']:.1g}" if polish else ""
        print(f"V({t:g}, m) = {data['value']:.10g}{error} at m = ({entries(model.states, m)})")
        if "counts" in data:
            print(f"That is V^N, for the counts ({entries(model.states, data['counts'], 12)})")
        if "values" in data:
            print(
                f"That is the mean of the game's U = ({entries(model.states, data['values'], 8)})"
            )
        if solution.ranges:
            print(f"Parameters: {entries(list(solution.ranges), solution.chosen({}))}")
        listed = solution.listed_controls(t, m, left)
        whose = ", of the feedback" * polish
        print(f"Controls{whose}: {entries(model.control_labels, listed) or 'none'}")


def _evaluate_file(
    solution: mfcp.Solution,
    path: Path,
    given: Left,
    values: dict,
    controls: bool,
    polish: bool,
    rounds: bool,
    as_json: bool,
) -> None:
    model, budgets = solution.model, solution.model.constraints.budgets
    t, m = read_points(path, model.states, model.horizon, model.is_open or bool(solution.agents))
    m = solution.law_of(m, rounds)
    left = dict(zip(budgets, points_of(model, t, m, given)[2].T, strict=True)) | read_left(
        path, budgets
    )
    values = values | read_columns(path, solution.ranges)
    chosen = np.broadcast_to(solution.chosen(values), (len(t), len(solution.ranges)))
    values = dict(zip(solution.ranges, chosen.T, strict=True))
    if polish:
        found = solution.polished(t, m, left, **values)
        answers = dict(zip(("value", "error"), cost_and_error(found), strict=True))
    else:
        answers = {"value": solution.value(t, m, left, **values)}
    if solution.kind == "game":
        each = np.array([x.values for x in found]) if polish else solution.values(t, m, **values)
        answers |= {"values": each} if as_json else value_columns(model, each)
    if as_json:
        named = {"controls": solution.controls(t, m, left, **values)} if controls else {}
        named |= {"parameters": values} if values else {}
        show(True, {"t": t, "m": m, **({"left": left} if left else {}), **answers, **named})
    else:
        columns = point_columns(model, t, m, points_of(model, t, m, left)[2]) | values | answers
        if controls:
            columns |= control_columns(model, solution.listed_controls(t, m, left, **values))
        write_csv(sys.stdout, columns)
    if len(model.constraints) and len(missing := np.flatnonzero(np.isnan(answers["value"]))):
        keeper = "no flow keeps" if polish else "the feedback cannot keep"
        note(
            f"{len(missing)} of {len(t)} points have no value, since {keeper} the constraints "
            f"from there. The first is point {missing[0] + 1}."
        )
        raise Exit(1)
