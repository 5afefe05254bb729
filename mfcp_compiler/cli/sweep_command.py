"""The sweep command."""

import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.flow_lines import figure
from mfcp_compiler.cli.options import (
    AsJson,
    Csv,
    Every,
    Game,
    Initial,
    Left,
    Overrides,
    Overwrite,
    Plot,
    Source,
    Time,
    Tolerance,
    compiled,
)
from mfcp_compiler.cli.outputs import prepare_outputs, write_picture
from mfcp_compiler.cli.printing import note, show, table
lazy from mfcp_compiler.cli.progress import progress_bar
lazy from mfcp_compiler.report import sweep_chart
lazy from mfcp_compiler.studies.sweep import Row, Sweep
lazy from mfcp_compiler.tables import write_csv


def sweep(
    source: Source,
    vary: Annotated[
        list[str] | None,
        Option(metavar="NAME=LO:HI:COUNT", help="Or NAME=a,b,c. Repeat it for a grid."),
    ] = None,
    scenarios: Annotated[
        Path | None, Option(metavar="FILE.csv", help="A column for each parameter, and a row each.")
    ] = None,
    overrides: Overrides = None,
    t: Time = 0.0,
    initial: Initial = None,
    left: Left = None,
    every: Every = None,
    tolerance: Tolerance = None,
    game: Game = False,
    csv: Csv = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Plan for many values of the parameters. Ctrl-C gives the rows that are done."""
    prepare_outputs(csv, plot, overwrite)
    model = compiled(source, overrides)
    with progress_bar("Sweeping") as advance:
        result = mfcp.sweep(
            model,
            vary,
            scenarios=scenarios,
            t=t,
            initial=initial,
            left=left,
            every=every,
            tolerance=tolerance,
            game=game,
            on_row=_recorder(csv, advance),
        )
    if csv and result.rows:
        _write_in_order(csv, result)
    if plot and result.rows:
        write_picture(plot, sweep_chart(result))
    show(as_json, {"table": result.table, "interrupted": result.interrupted}, *_lines(result))
    if result.interrupted:
        note(f"Stopped after {len(result.rows)} of {len(result.scenarios.values)} rows.")
        raise Exit(130)
    if any(math.isnan(row["cost"]) for row in result.table):
        raise Exit(1)


def _recorder(csv: Path | None, advance: Callable[..., None]) -> Callable[[Sweep, Row], None]:
    def record(result: Sweep, row: Row) -> None:
        done, is_first = len(result.rows), len(result.rows) == 1
        if csv:
            with csv.open("w" if is_first else "a", encoding="utf-8", newline="") as file:
                write_csv(file, result.columns([row]), header=is_first)
        advance(done / len(result.scenarios.values), f"{done} rows")

    return record


def _write_in_order(csv: Path, result: Sweep) -> None:
    """The rows that were written as they came stay until these are whole."""
    if csv.is_file():
        write_csv(
            ordered := csv.resolve().with_name(f".{csv.name}.{os.getpid()}"), result.columns()
        )
        shutil.copymode(csv, ordered)
        ordered.replace(csv.resolve())
    note(f"Wrote {csv}.")


def _lines(result: Sweep) -> list[str]:
    columns, rows = result.columns(), result.table
    given = list(columns)[: list(columns).index("cost")]
    after = list(columns)[len(given) + 2 : -2]
    parts = [name for name in after if any(x and not math.isnan(x) for x in columns[name])]
    parts = parts if len(parts) <= 6 else []
    if result.game:
        several = ["worst_price_of_anarchy", "equilibria"] * any(x["equilibria"] > 1 for x in rows)
        parts = ["optimal_cost", "excess_cost", "price_of_anarchy", *several]

    def cell(x: object) -> str:
        return ("" if math.isnan(x) else f"{x:.6g}") if isinstance(x, float) else str(x)

    cells = [
        [
            *(cell(columns[name][k]) for name in given),
            "" if math.isnan(row["cost"]) else figure(row["cost"], row["error"]),
            *(cell(columns[name][k]) for name in parts),
            "" if row["status"] == "settled" else f"{row['status']}: {row['reason']}",
        ]
        for k, row in enumerate(rows)
    ]
    no_ratio = result.game and any(
        x["status"] == "settled" and math.isnan(ratio)
        for x, ratio in zip(rows, columns["price_of_anarchy"], strict=True)
    )
    return [
        table([[*given, "cost", *parts], *cells]),
        *["A price of anarchy needs two positive costs."] * no_ratio,
    ]
