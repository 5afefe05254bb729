"""Colour scales for maps over sections."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mfcp_compiler.report.chart import FONT, label


@dataclass(frozen=True)
class Scale:
    colours: str
    norm: Normalize
    extend: Literal["neither", "max"]


def drawn_range(values: np.ndarray, bounds: tuple[float, float]) -> tuple[float, float]:
    """That of the values. If they are as good as constant, the whole of their bounds."""
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    if high - low > 1e-3 * max(abs(low), abs(high)) + 1e-9 * min(bounds[1] - bounds[0], 1e3):
        return low, high
    reach = abs(high) if abs(high) > 1e-6 else 1.0
    low, high = np.where(np.isfinite(bounds), bounds, [high - reach, high + reach])
    return (low, high) if low < high else (low - reach, high + reach)


def colour_scale(
    maps: Iterable[np.ndarray], colours: str, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Scale:
    """It ends at Tukey's fence where a thin layer of large values would leave the rest flat."""
    known = np.concatenate([values[np.isfinite(values)] for values in maps])
    low, high = drawn_range(known, bounds)
    if np.isinf(bounds).all() and len(known) and np.ptp(known) > 1e-12 * abs(high):
        low, high = known.min(), known.max()
    if not len(known) or (low, high) != (known.min(), known.max()):
        return Scale(colours, Normalize(low, high), "neither")
    first, third = np.quantile(known[known > low], [0.25, 0.75])
    fence = third + 1.5 * (third - first)
    if fence - low < 0.5 * (high - low):
        return Scale(colours, Normalize(low, fence), "max")
    return Scale(colours, Normalize(low, high), "neither")


def colour_bar(figure: Figure, scale: Scale, beside: Iterable[Axes], name: str) -> None:
    bar = figure.colorbar(
        ScalarMappable(scale.norm, scale.colours),
        ax=list(beside),
        ticks=round_ticks(5),
        extend=scale.extend,
        shrink=0.85,
        pad=0.02,
    )
    bar.ax.tick_params(labelsize=FONT - 1, length=2)
    bar.ax.yaxis.offsetText.set_fontsize(FONT - 1)
    label(bar.ax, y=name)


def round_ticks(most: int) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 2.5, 5, 10])
