"""The commands that read a run: eval, verify and report."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.options import LAW_HELP, AsJson, Run, Seed, opened
from mfcp_compiler.cli.printing import entries, note, show


def evaluate(
    run: Run,
    t: Annotated[float | None, Option("--t", help="The time. [default: 0]")] = None,
    m: Annotated[str | None, Option("--m", metavar="LAW", help=f"The law: {LAW_HELP}")] = None,
    points: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Columns t and m[NAME]. Prints CSV with a column `value`."),
    ] = None,
    controls: Annotated[
        bool, Option("--controls", help="With --points, add a column for each control.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give V and the optimal controls at one point, or many."""
    if points and (t, m) != (None, None):
        raise mfcp.ProblemError("give either --points, or --t and --m.")
    if points:
        _evaluate_file(opened(run), points, controls, as_json)
    else:
        _evaluate_point(opened(run), t or 0.0, m, as_json)


def verify(
    run: Run,
    reference: Annotated[
        Path | None, Option(metavar="FILE.csv", help="True values: columns t, m[NAME] and V.")
    ] = None,
    accept: Annotated[float, Option(metavar="E", help="The most error to accept.")] = 1e-2,
    seconds: Annotated[
        float, Option(metavar="S", help="Without a table: about how long to measure for.")
    ] = 60,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure a run's true error."""
    from mfcp_compiler.cli.progress import progress_bar

    solution = mfcp.load_run(run)
    with progress_bar("Measuring the error") as advance:
        verdict = mfcp.verify(
            solution, reference, accept=accept, seconds=seconds, seed=seed, on_progress=advance
        )
    show(as_json, asdict(verdict), str(verdict), passed=verdict.accepted)


def report(run: Run, as_json: AsJson = False) -> None:
    """Write one self-contained HTML page, and each figure as a file."""
    solution = mfcp.load_run(run)
    note("Drawing the figures.")
    path = mfcp.report(solution, run / "report")
    show(as_json, {"path": str(path)}, str(path))


def _evaluate_point(solution: "mfcp.Solution", t: float, law: str | None, as_json: bool) -> None:
    from mfcp_compiler.tables import checked_laws

    model = solution.model
    m = checked_laws(model.initial if law is None else law, model.states)
    value = solution.value(t, m)
    if as_json:
        data = {"t": t, "m": m, "value": value, "gradient": solution.gradient(t, m)}
        show(True, {**data, "controls": solution.controls(t, m)})
    else:
        print(f"V({t:g}, m) = {value:.10g} at m = ({entries(model.states, m)})")
        print(
            f"Controls: {entries(model.control_labels, solution.listed_controls(t, m)) or 'none'}"
        )


def _evaluate_file(solution: "mfcp.Solution", path: Path, controls: bool, as_json: bool) -> None:
    from mfcp_compiler.model.columns import control_columns, point_columns
    from mfcp_compiler.tables import read_points, write_csv

    model = solution.model
    t, m = read_points(path, model.states, model.horizon)
    value = solution.value(t, m)
    if as_json:
        named = {"controls": solution.controls(t, m)} if controls else {}
        show(True, {"t": t, "m": m, "value": value, **named})
        return
    columns = point_columns(model, t, m) | {"value": value}
    if controls:
        columns |= control_columns(model, solution.listed_controls(t, m))
    write_csv(sys.stdout, columns)
