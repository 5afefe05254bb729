"""The files that a command writes on request. None replaces a file unless it is asked to."""

from pathlib import Path

from mfcp_compiler.cli.printing import note
from mfcp_compiler.errors import ProblemError
lazy from mfcp_compiler.model.columns import Columns
lazy from mfcp_compiler.report import Chart
lazy from mfcp_compiler.tables import write_csv

PICTURES = (".png", ".pdf", ".svg")


def prepare_output(path: Path, overwrite: bool) -> None:
    """Find out before any long work whether its result may be written."""
    if path.is_dir():
        raise ProblemError(f"{path} is a folder. Name a file.")
    if not overwrite and path.is_file() and path.stat().st_size:
        raise ProblemError(f"{path} exists. Choose another name, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)


def prepare_outputs(csv: Path | None, plot: Path | None, overwrite: bool) -> None:
    if plot and plot.suffix.lower() not in PICTURES:
        raise ProblemError(f"--plot takes a name that ends in {', '.join(PICTURES)}; got {plot}.")
    for path in filter(None, (csv, plot)):
        prepare_output(path, overwrite)


def write_table(path: Path, columns: Columns) -> None:
    write_csv(path, columns)
    note(f"Wrote {path}.")


def write_picture(path: Path, chart: Chart) -> None:
    chart.draw(path)
    note(f"Wrote {path}.")
