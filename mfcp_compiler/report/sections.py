"""Flat sections through times and laws, meshed with triangles, on which V and u are drawn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.tri import Triangulation

from mfcp_compiler.report.chart import FONT, Table, label, mass_columns, plain
from mfcp_compiler.report.time_axes import TimeAxis
from mfcp_compiler.runs.region import Region

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])


@dataclass(frozen=True, eq=False)
class Section:
    """Time and law are affine in the position, so points between nodes lie on the section too."""

    title: str
    states: tuple[str, ...]
    xy: np.ndarray  # (n, 2)
    t: np.ndarray  # (n,)
    m: np.ndarray  # (n, d)
    triangles: np.ndarray  # (k, 3)
    across: str | None
    """What the vertical axis measures, against time. None for the simplex of three states."""
    start_date: str | None = None

    def mesh(self, values: np.ndarray) -> Triangulation:
        """Without the triangles on which `values` are missing."""
        missing = ~np.isfinite(values[self.triangles]).all(axis=1)
        return Triangulation(self.xy[:, 0], self.xy[:, 1], self.triangles, missing)

    def frame(self, axes: Axes, titled: bool = True) -> None:
        title = self.title if titled else ""
        if self.across:
            label(axes, "t", self.across, title)
            axes.set_ylim(*self.xy[[0, -1], 1])
            TimeAxis(self.t, self.start_date).apply(axes)
            return
        label(axes, title=title)
        axes.fill(*_CORNERS.T, fill=False, edgecolor="0.2", linewidth=0.7)
        places = [(-0.02, -0.04, "left", "top"), (1.02, -0.04, "right", "top")]
        places.append((0.5, 0.89, "center", "bottom"))
        for name, (x, y, ha, va) in zip(self.states, places, strict=True):
            axes.text(x, y, plain(name), ha=ha, va=va, fontsize=FONT)
        axes.set(xlim=(-0.04, 1.04), ylim=(-0.13, 1.0), aspect="equal")
        axes.set_axis_off()

    def table(self, xy: np.ndarray, t: np.ndarray, m: np.ndarray) -> Table:
        """The columns that place some points of this section."""
        if len(self.states) <= 3:
            return {"t": t, **mass_columns(self.states, m)}
        return {"slice": self.title, "t": t, "s": xy[:, 1]}

    def ends(self) -> list[Table]:
        """The laws at the two ends of a slice."""
        return [
            {"slice": self.title, "s": self.xy[k, 1], "state": self.states, "mass": self.m[k]}
            for k in (0, -1)
            if len(self.states) > 3
        ]


def sections(region: Region) -> tuple[list[Section], str]:
    """The sections that suit the number of states, and a sentence that says what they are."""
    model = region.model
    whole = len(region.starts.masses) == 1 and not model.is_open
    if whole and model.size == 2:
        strip = _strip(region, "", np.array([0.0, 1]), np.array([1.0, 0]), f"m[{model.states[0]}]")
        if strip:
            return [strip], ""
    if whole and model.size == 3:
        shares = (0,) if model.is_endless else (0, 0.5, 0.95)
        triangles = [_triangle(region, share * model.end) for share in shares]
        if max(region.contains(cut.t, cut.m).mean() for cut in triangles) > 0.02:
            return triangles, " Each corner is the law with all its mass in that state."
    strips = (_strip(region, title, model.initial, end, "s") for title, end in _lines(region))
    found = list(islice(filter(None, strips), 3))
    alone = _sheet(region, "at the initial law", model.initial, model.initial, np.arange(2.0), "s")
    return found or [alone], " Each slice runs straight from the initial law, s = 0, to s = 1."


def on_region(
    region: Region, quantity: Callable, t: np.ndarray, m: np.ndarray, *shape: int
) -> np.ndarray:
    """quantity(t, m) at the points (n,), (n, d) inside the trained region, and NaN elsewhere."""
    values = np.full((len(t), *shape), np.nan)
    inside = region.contains(t, m)
    if inside.any():
        values[inside] = quantity(t[inside], m[inside])
    return values


def blank_note(maps: list[np.ndarray]) -> str:
    blank = any(np.isnan(values).any() for values in maps)
    return " Blank areas lie outside the trained region, or have no feasible flow." * blank


def _nodes(region: Region) -> int:
    """Along each side. An evaluation costs more with more states."""
    d = region.model.size
    if region.embedding and len(region.embedding.dials):  # each value takes several flows
        return 15 if d <= 3 else 9
    if region.embedding and region.embedding.is_followed:  # and here one
        return 31 if d <= 3 else 11
    return 71 if d <= 3 else int(np.clip(75 / d**0.3, 15, 41))


def _lines(region: Region) -> Iterator[tuple[str, np.ndarray]]:
    """Laws to head for from the initial one, with the same conserved masses."""
    model, starts = region.model, region.starts
    yield "towards the even law", starts.even
    graph = model.graph
    inner = np.flatnonzero(np.maximum(graph.source, graph.target) < model.size)
    fullest = inner[np.argsort(-model.initial[graph.source[inner]], kind="stable")[:8]]
    if model.is_open:
        fuller = np.where(starts.is_open, region.highest / starts.masses, 1)[starts.component]
        yield "towards more heads", (model.initial if model.initial.any() else starts.even) * fuller
    for k, (i, j) in enumerate(zip(graph.source[fullest], graph.target[fullest], strict=True)):
        end = model.initial.astype(float)
        end[i], end[j] = 0, end[i] + end[j]
        yield f"moving {model.states[i]} to {model.states[j]}", end
        if k == 0:
            yield "towards a random law", starts.draw(np.random.default_rng(0), 1, "uniform")[0]


def _strip(
    region: Region, title: str, start: np.ndarray, end: np.ndarray, across: str
) -> Section | None:
    """All times, over the part of a line that is in the region at first. None if it has none."""
    s = np.linspace(0, 1, 257)
    inside = s[region.contains(0 * s, np.outer(1 - s, start) + np.outer(s, end))]
    if len(inside) < 2 or np.allclose(start, end):
        return None
    shares = np.linspace(inside[0], inside[-1], _nodes(region))
    return _sheet(region, title, start, end, shares, across)


def _sheet(
    region: Region, title: str, start: np.ndarray, end: np.ndarray, shares: np.ndarray, across: str
) -> Section:
    # Times crowd towards the horizon, where V turns into the terminal cost.
    times = region.model.end * np.sin(np.linspace(0, np.pi / 2, _nodes(region)))
    t, s = (grid.ravel() for grid in np.meshgrid(times, shares, indexing="ij"))
    node = np.arange(len(t)).reshape(len(times), -1)
    a, b, c, d = node[:-1, :-1], node[1:, :-1], node[1:, 1:], node[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    m = np.outer(1 - s, start) + np.outer(s, end)
    model, xy = region.model, np.column_stack([t, s])
    return Section(title, model.states, xy, t, m, triangles, across, model.start_date)


def _triangle(region: Region, t: float) -> Section:
    n = _nodes(region)
    first, last = np.triu_indices(n + 1)
    m = np.column_stack([first, last - first, n - last]) / n
    triangles = Triangulation(first, last).triangles
    xy = m @ _CORNERS
    return Section(
        "" if region.model.is_endless else f"t = {t:g}",
        region.model.states,
        xy,
        np.full(len(m), t),
        m,
        triangles,
        None,
    )
