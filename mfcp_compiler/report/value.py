"""The value function: a surface for two states, triangles for three, and slices beyond."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfcp_compiler.report.chart import COLOURS, FONT, Chart, label, legend, panels, stacked
from mfcp_compiler.report.colours import Scale, colour_bar, colour_scale, round_ticks
from mfcp_compiler.report.sections import Section, blank_note, on_region, sections
from mfcp_compiler.report.time_axes import TimeAxis
from mfcp_compiler.runs.solution import Solution


def value_chart(solution: Solution) -> Chart:
    cuts, explanation = sections(solution.region)
    quantity = solution.value if solution.kind == "control" else solution.learned_value
    values = [on_region(solution.region, quantity, cut.t, cut.m) for cut in cuts]
    scale = colour_scale(values, "viridis")
    if len(cuts) == 1 and cuts[0].across:
        figure, [[left, right]] = panels(1, 2, height=3.1)
        _surface(figure, left, cuts[0], values[0], scale)
        maps = [right]
    elif cuts[0].across:
        figure, [maps, below] = panels(2, len(cuts), height=4.6)
        _profiles(below, cuts, values)
    else:
        figure, [maps] = panels(1, len(cuts), height=2.4)
    for axes, cut, value in zip(maps, cuts, values, strict=True):
        _contours(axes, cut, value, scale)
    colour_bar(figure, scale, maps, "V")
    tables = [
        cut.table(cut.xy[known], cut.t[known], cut.m[known]) | {"V": value[known]}
        for cut, value, known in zip(cuts, values, map(np.isfinite, values), strict=True)
    ]
    meaning = ", which in a game is the mean of U over the agents" * (solution.kind == "game")
    caption = f"The learned value V(t, m){meaning}.{explanation}{blank_note(values)}"
    table = stacked([*tables, *(end for cut in cuts for end in cut.ends())])
    return Chart("value", "Value function", caption, figure, table)


def _contours(axes: Axes, cut: Section, value: np.ndarray, scale: Scale) -> None:
    levels = scale.norm.inverse(np.linspace(0, 1, 21))
    field = cut.mesh(value), np.where(np.isfinite(value), value, levels[0])
    filled = axes.tricontourf(*field, levels, cmap=scale.colours, norm=scale.norm, extend="both")
    filled.set_edgecolor("face")  # else PDF viewers show seams between the bands
    axes.tricontour(*field, levels[1:-1], colors="white", linewidths=0.3, linestyles="solid")
    cut.frame(axes)


def _profiles(row: Sequence[Axes], cuts: list[Section], values: list[np.ndarray]) -> None:
    """V along each slice, at a few times."""
    for axes, cut, value in zip(row, cuts, values, strict=True):
        times, keys = np.unique(cut.t), {}
        for share, colour in zip((0, 0.5, 0.9, 1), COLOURS, strict=False):
            t = times[np.abs(times - share * times[-1]).argmin()]
            at = cut.t == t
            moment = TimeAxis(times, cut.start_date).moment(t)
            [keys[moment]] = axes.plot(cut.xy[at, 1], value[at], color=colour, lw=1.2)
        if np.nanmin(value) > 0 and np.nanmax(value) > 5 * np.nanmedian(value):
            axes.set_yscale("log")
        axes.margins(x=0)
        label(axes, "s", "V")
    legend(row[len(row) // 2], keys)


def _surface(figure: Figure, place: Axes, cut: Section, value: np.ndarray, scale: Scale) -> None:
    axes: Any = figure.add_subplot(place.get_subplotspec(), projection="3d")
    place.remove()
    t, s, v = (x.reshape(len(np.unique(cut.t)), -1) for x in (cut.t, cut.xy[:, 1], value))
    style = {"cmap": scale.colours, "norm": scale.norm, "edgecolor": (0, 0, 0, 0.25), "lw": 0.2}
    axes.plot_surface(t, s, v, rcount=40, ccount=40, **style)
    axes.grid(False)
    axes.view_init(elev=26, azim=-152)
    axes.set_box_aspect((1, 1, 0.75), zoom=0.92)
    axes.tick_params(labelsize=FONT - 1, pad=-1)
    label(axes, "t", cut.across or "", "V(t, m)")
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.set_major_locator(round_ticks(4))
        axis.labelpad = -2
