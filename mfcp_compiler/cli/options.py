"""The arguments and options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.printing import note, show
lazy from mfcp_compiler.codegen import CompiledModel
lazy from mfcp_compiler.problem import parse_overrides
lazy from mfcp_compiler.tables.scenarios import checked_values

LAW_HELP = "0.4,0.4,0.2 or S=0.4,I=0.4,R=0.2. [default: the problem's `initial`]"

Source = Annotated[
    str, Argument(metavar="PROBLEM", help="A problem file, or a name from `mfcp list`.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `mfcp train` wrote.")]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Override a parameter, an index size, states, T, M or discount. Repeatable.",
    ),
]
Values = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="A parameter that the run varies. Repeatable. [default: the file's value]",
    ),
]
Every = Annotated[float | None, Option(metavar="DT", help="Hold each decision for so long.")]
Tolerance = Annotated[
    float | None, Option(metavar="X", help="The relative error to aim at. [default: 3e-6]")
]
Seconds = Annotated[float | None, Option(metavar="S", help="After so long, give the best so far.")]
Guess = Annotated[
    Path | None, Option(metavar="FILE.csv|RUN", help="Controls to try first: a plan's, or a run's.")
]
Game = Annotated[bool, Option("--game", help="Read the problem as a game of selfish agents.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Time = Annotated[float, Option("--t", help="The time to start from.")]
Initial = Annotated[str | None, Option(metavar="LAW", help=f"The start: {LAW_HELP}")]
Left = Annotated[
    list[str] | None,
    Option(metavar="BUDGET=X", help="What is left of a budget. Repeatable. [default: all of it]"),
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, metavar="K", help="The random seed.")]
Csv = Annotated[Path | None, Option(metavar="FILE.csv", help="Write the numbers as CSV.")]
Plot = Annotated[Path | None, Option(metavar="FILE.png", help="Draw a figure: PNG, PDF or SVG.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]


def compiled(source: str, overrides: list[str] | None) -> CompiledModel:
    problem = mfcp.load(source, **parse_overrides(overrides or []))
    for warning in problem.warnings:
        note(f"Warning: {warning}")
    return mfcp.compile(problem)


def named_values(values: list[str] | None) -> dict[str, Any]:
    return checked_values(values)


@contextmanager
def unless_infeasible(as_json: bool) -> Iterator[None]:
    """Constraints that cannot be kept are an answer, with the exit status 1, and no bad input."""
    try:
        yield
    except mfcp.Infeasible as cause:
        said = str(cause)
        data = {"value": None, "feasible": False, "reason": said}
        show(as_json, data, said[0].upper() + said[1:], passed=False)


def opened(run: Path) -> mfcp.Solution:
    """Open a run whose numbers are about to be used, and warn if they should not be trusted."""
    solution = mfcp.load_run(run)
    if solution.verdict is None:
        note(f"Warning: the training of {run} has not ended, and its error is not measured.")
    elif not solution.verdict.accepted:
        note(f"Warning: {run} was not accepted. `mfcp verify` measures its error.")
    return solution
