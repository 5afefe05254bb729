"""A figure with its caption and its numbers, and the look that all figures share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from mfcp_compiler.tables import write_csv

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
"""Okabe and Ito's, which readers with any colour vision can tell apart."""
GREY = "#8c8c8c"
WIDTH = 7.2
"""In inches: the text width of a two-column page."""
FONT = 8

Table = dict[str, Any]
"""Columns of equal length, by their headers."""


@dataclass(frozen=True, eq=False)
class Chart:
    name: str
    title: str
    caption: str
    figure: Figure
    table: Table

    def draw(self, path: str | PathLike[str]) -> None:
        """Write the figure in the format of the path's suffix."""
        with rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
            self.figure.savefig(path, dpi=200)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write NAME.png, NAME.pdf and NAME.csv, and return the first."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        png = Path(folder, f"{self.name}.png")
        self.draw(png)
        layout = self.figure.get_layout_engine()
        self.figure.set_layout_engine("none")  # half of the time of drawing, and done by now
        self.draw(png.with_suffix(".pdf"))
        self.figure.set_layout_engine(layout)
        write_csv(png.with_suffix(".csv"), self.table)
        return png


def panels(
    rows: int, columns: int | Sequence[int], height: float | Sequence[float], width: float = WIDTH
) -> tuple[Figure, Any]:
    """A figure, and its axes as an array (rows, columns). Each row may have its own of both."""
    figure = Figure(figsize=(width, np.sum(height)), layout="constrained")
    if isinstance(columns, int):
        grid: Any = figure.subplots(rows, columns, squeeze=False)
    else:
        strips = figure.subfigures(rows, squeeze=False, height_ratios=np.array(height)).flat
        grid = [x.subplots(1, n, squeeze=False)[0] for x, n in zip(strips, columns, strict=True)]
    for axes in (axes for row in grid for axes in row):
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(which="both", labelsize=FONT - 1)
        axes.tick_params(length=2.5)
        axes.yaxis.offsetText.set_fontsize(FONT - 1)
        axes.xaxis.offsetText.set_fontsize(FONT - 1)
    return figure, grid


def plain(text: str, most: int = 48) -> str:
    """A user's text, of a length that fits, kept from being read as mathematics."""
    short = text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[1 - most // 2 :]}"
    return short.replace("$", r"\$")


def label(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(plain(x), fontsize=FONT)
    axes.set_ylabel(plain(y), fontsize=FONT)
    axes.set_title(plain(title), fontsize=FONT + 0.5)


def legend(axes: Axes, entries: Mapping[str, Any]) -> None:
    """Under the axes, where it hides no data."""
    axes.legend(
        entries.values(),
        [plain(entry, 30) for entry in entries],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=axes.transAxes + ScaledTranslation(0, -0.42, axes.figure.dpi_scale_trans),
        ncols=2 if max(map(len, entries), default=0) <= 13 else 1,
        fontsize=FONT - 1,
        frameon=False,
        columnspacing=1.2,
        borderaxespad=0,
    )


def swatch(color: str = "black", **style: Any) -> Line2D:
    return Line2D([], [], color=color, **style)


def representatives(series: np.ndarray, most: int) -> np.ndarray:
    """Which of the columns (n, k) to draw: all if they fit, else those that vary and differ most.

    Columns that symmetry makes alike are drawn once.
    """
    if series.shape[1] <= most:
        return np.arange(series.shape[1])
    variation = np.ptp(np.nan_to_num(series), axis=0)
    novelty, chosen = variation, list[int]()
    while len(chosen) < most and (novelty.any() or not chosen):
        chosen.append(int(np.argmax(novelty >= 0.99 * novelty.max())))
        distance = np.nan_to_num(np.abs(series - series[:, chosen[-1:]])).max(axis=0)
        novelty = np.where(distance > 0.01 * variation, np.minimum(novelty, distance), 0)
    return np.sort(chosen)


def mass_columns(states: Iterable[str], laws: np.ndarray, suffix: str = "") -> Table:
    return {f"m[{name}]{suffix}": mass for name, mass in zip(states, laws.T, strict=True)}


def stacked(tables: Sequence[Table]) -> Table:
    """One table under another. A single value fills its column; a missing column stays empty."""
    headers = dict.fromkeys(header for table in tables for header in table)
    whole: Table = {header: [] for header in headers}
    for table in tables:
        cells = np.broadcast_arrays(*(np.atleast_1d(table.get(header, "")) for header in headers))
        for header, column in zip(headers, cells, strict=True):
            whole[header] += column.tolist()
    return whole
