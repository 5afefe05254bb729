"""Maps of the feedback, with the curves along which a control meets its bounds."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.report.chart import WIDTH, Chart, Table, panels, representatives, stacked
from mfcp_compiler.report.colours import Scale, colour_bar, colour_scale
from mfcp_compiler.report.groups import NO_MASS, acts_in
from mfcp_compiler.report.sections import Section, blank_note, on_region, sections
from mfcp_compiler.runs.solution import Solution

_BISECTIONS = 7
_CURVES = {"upper": "black", "lower": "#d55e00"}
"""Where they coincide, the second covers the first."""

Feedback = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""One control at the times (n,) and the laws (n, d); NaN outside the trained region."""


def control_chart(solution: Solution) -> Chart:
    model = solution.model
    cuts, explanation = sections(solution.region)
    shown = _most_varied(solution, cuts)
    if len(cuts) == 1:
        figure, grid = panels(1, len(shown), height=2.8, width=WIDTH * min(len(shown), 2) / 2)
        grid = grid.T
    else:
        figure, grid = panels(len(shown), len(cuts), height=0.25 + 1.95 * len(shown))
    maps = [_controls(solution, shown, cut.t, cut.m) for cut in cuts]
    outside, acts = blank_note(maps), acts_in(model)[shown]
    for cut, u in zip(cuts, maps, strict=True):
        u[:, acts @ cut.m.max(axis=0) < NO_MASS] = np.nan
    tables = []
    for row, (k, line) in enumerate(zip(shown, grid, strict=True)):
        name = model.control_labels[k]
        bounds = (float(model.listed_controls(x)[k]) for x in (model.lower, model.upper))
        scale = colour_scale((u[:, row] for u in maps), "GnBu", (next(bounds), next(bounds)))
        for axes, cut, u in zip(line, cuts, maps, strict=True):
            parts = _draw_map(axes, cut, solution, k, u[:, row], scale)
            tables += [{"control": name, **part} for part in parts]
            cut.frame(axes, titled=row == 0)
        colour_bar(figure, scale, line, name)
    total = len(model.control_labels)
    which = f": the {len(shown)} of {total:,} controls that differ most" * (len(shown) < total)
    caption = (
        f"The learned feedback{which}. A control leaves its lower bound across an orange curve, "
        f"and reaches its upper bound across a black one.{explanation}{outside}"
    )
    if solution.embedding and len(solution.embedding.dials):
        caption += (
            " Here each constraint's multiplier is the network's guess, which `eval` refines."
        )
    if any(np.isnan(u).all(axis=0).any() for u in maps):
        caption += " A control whose states hold no mass on a slice is left blank there."
    return Chart("controls", "Controls", caption, figure, stacked(tables))


def switching_curve(
    cut: Section, feedback: Feedback, u: np.ndarray, bound: float
) -> tuple[list[np.ndarray], Table]:
    """The border of the set where the control is at `bound`: its segments (2, 2), and their ends.

    Each side of a triangle that crosses the border is bisected.
    """

    def at_bound(values: np.ndarray) -> np.ndarray:
        return np.isclose(values, bound, rtol=1e-9, atol=1e-9 * np.abs(np.nan_to_num(u)).max())

    triangles = cut.mesh(u).get_masked_triangles()
    sides = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
    held = at_bound(u)
    sides = sides[held[sides[:, 0]] != held[sides[:, 1]]]  # two of each triangle that is crossed

    def along(x: np.ndarray, share: np.ndarray) -> np.ndarray:
        return x[sides[:, 0]] + (share.T * (x[sides[:, 1]] - x[sides[:, 0]]).T).T

    share = np.full(len(sides), 0.5)
    for depth in range(_BISECTIONS):
        same = at_bound(feedback(along(cut.t, share), along(cut.m, share))) == held[sides[:, 0]]
        share += np.where(same, 1, -1) / 2 ** (depth + 2)
    xy, t, m = (along(x, share) for x in (cut.xy, cut.t, cut.m))
    return list(xy.reshape(-1, 2, 2)), cut.table(xy, t, m)


def _draw_map(
    axes: Axes, cut: Section, solution: Solution, k: int, u: np.ndarray, scale: Scale
) -> list[Table]:
    """Draw the control numbered k, which is u at the nodes, and return the numbers drawn."""
    model, known = solution.model, np.isfinite(u)
    style: dict = {
        "shading": "gouraud",
        "cmap": scale.colours,
        "norm": scale.norm,
        "rasterized": True,
    }
    axes.tripcolor(cut.mesh(u), np.where(known, u, scale.norm.inverse(0)), **style)
    points = cut.table(cut.xy[known], cut.t[known], cut.m[known])
    tables = [{"part": "map", **points, "value": u[known]}]
    for side, colour in _CURVES.items():
        bound = float(model.listed_controls(getattr(model, side))[k])
        segments, points = switching_curve(cut, partial(_control, solution, k), u, bound)
        axes.add_collection(LineCollection(segments, color=colour, lw=1.4, capstyle="round"))
        tables.append({"part": side, **points, "value": bound})
    return tables


def _most_varied(solution: Solution, cuts: list[Section]) -> np.ndarray:
    everything = np.arange(len(solution.model.control_labels))
    if len(everything) <= 4:
        return everything
    rng = np.random.default_rng(0)
    insides = (np.flatnonzero(solution.region.contains(cut.t, cut.m)) for cut in cuts)
    rows = [(cut, rng.choice(at, 16)) for cut, at in zip(cuts, insides, strict=True) if len(at)]
    u = np.vstack([_controls(solution, everything, cut.t[at], cut.m[at]) for cut, at in rows])
    held = acts_in(solution.model) @ np.vstack([cut.m[at] for cut, at in rows]).T
    return representatives(u * held.T, 3)


def _controls(solution: Solution, shown: np.ndarray, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    """Some of the controls, (n, len(shown)), without holding all of them at every point."""
    size = int(np.clip(2**22 // len(solution.model.control_labels), 1, 256))

    def some(t: np.ndarray, m: np.ndarray) -> np.ndarray:
        return solution.listed_controls(t, m, aim=False)[:, shown]

    return on_region(solution.region, partial(in_batches, some, size), t, m, len(shown))


def _control(solution: Solution, k: int, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    return _controls(solution, np.array([k]), t, m)[:, 0]
