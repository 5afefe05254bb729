"""A flow on its graph: the mass in each state and the flux on each edge, at a few times."""

import jax
import numpy as np
import scipy
from jax import Array
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.report.chart import COLOURS, FONT, WIDTH, Chart, label, panels, plain, stacked
from mfcp_compiler.report.time_axes import TimeAxis

SIZES = range(5, 1025)
_MOST_NAMED = 40
_MOMENTS = (0.0, 0.3, 0.6, 0.9)
"""Shares of all the moving that the law does."""


def is_drawable(model: Model) -> bool:
    """Sparse, and mostly in one piece: a family of separate chains says no more as a graph."""
    d, pairs = model.size, len(_pairs(model)) if model.size in SIZES and not model.is_open else 0
    return 0 < pairs <= min(4 * d, 0.3 * d**2) and (
        2 * np.bincount(model.state_space.component).max() > d
    )


def graph_chart(model: Model, flow: Flow) -> Chart:
    travelled = np.cumsum(np.abs(np.diff(flow.laws, axis=0, prepend=flow.laws[:1])).sum(axis=1))
    times = np.interp(np.array(_MOMENTS) * travelled[-1], travelled, flow.times)
    times = times if travelled.any() else np.linspace(flow.times[0], flow.times[-1], len(_MOMENTS))
    times[0], graph = flow.times[0], model.graph
    laws = flow.laws_at(times).round(12)

    @jax.jit
    def flux(t: Array, m: Array, u: Array) -> Array:
        return m[graph.source] * graph.listed(model.field(t, m, u).rates)

    fluxes = np.array([flux(t, m, flow.control(t, m)) for t, m in zip(times, laws, strict=True)])
    places, states = _places(model), np.array(model.states)
    across = 1 if (depth := np.ptp(places[:, 1])) < 0.25 else 2
    rows, width = len(_MOMENTS) // across, WIDTH / across - 0.3
    figure, grid = panels(rows, across, rows * (width * depth + 0.7))
    titles = map(TimeAxis(flow.times, model.start_date).moment, times)
    tables = []
    for axes, title, t, m, moved in zip(grid.flat, titles, times, laws, fluxes, strict=True):
        _draw(axes, model, places, m / laws.max(), moved / (fluxes.max() or 1.0), width)
        label(axes, title=title)
        tables.append({"t": t, "state": states, "x": places[:, 0], "y": places[:, 1], "mass": m})
        ends = {"state": states[graph.source], "to": states[graph.target]}
        tables.append({"t": t, **ends, "flux": moved})
    caption = (
        f"A disc's area is the mass in its state, up to {laws.max():.3g}. An arrow's width grows "
        f"with the root of the flux on its edge, up to {fluxes.max():.3g} per unit of time. The "
        "places are computed from the edges alone."
    )
    return Chart("graph", "The flow on the graph", caption, figure, stacked(tables))


def _pairs(model: Model) -> np.ndarray:
    return np.unique(np.sort(np.column_stack([model.graph.source, model.graph.target])), axis=0)


def _places(model: Model) -> np.ndarray:
    """(d, 2), of width 1: distances follow those on the graph, by stress majorisation."""
    d, pairs = model.size, _pairs(model)
    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (d, d))
    apart = scipy.sparse.csgraph.shortest_path(links.tocsr(), directed=False, unweighted=True)
    apart[np.isinf(apart)] = apart[np.isfinite(apart)].max() / 2 + 1
    centred = apart**2 - (apart**2).mean(axis=0, keepdims=True)
    centred -= centred.mean(axis=1, keepdims=True)
    sizes, axes = scipy.linalg.eigh(-centred / 2, subset_by_index=(d - 2, d - 1))
    places = axes * np.sqrt(sizes.clip(0))[None] + np.random.default_rng(0).normal(0, 0.02, (d, 2))
    weights = 1 / (apart + np.eye(d)) ** 2
    for _ in range(min(300, 2**24 // d**2)):
        pull = weights * apart / (scipy.spatial.distance.cdist(places, places) + np.eye(d))
        places = weights @ places + pull.sum(axis=1)[:, None] * places - pull @ places
        places /= weights.sum(axis=1)[:, None]
    turns = (places @ [1, 1j])[None] * np.exp(1j * np.linspace(0, np.pi, 181))[:, None]
    turned = turns[np.ptp(turns.imag, axis=1).argmin()]
    return np.column_stack([turned.real, turned.imag]) / np.ptp(turned.real)


def _draw(
    axes: Axes, model: Model, places: np.ndarray, mass: np.ndarray, flux: np.ndarray, inches: float
) -> None:
    """Masses and fluxes are shares of the largest. An arrow runs on the right of its edge."""
    start, end = places[model.graph.source], places[model.graph.target]
    spacing = min(0.2, float(np.median(np.linalg.norm(end - start, axis=1))))
    points = 60 * inches * spacing
    axes.add_collection(LineCollection(list(places[_pairs(model)]), color="0.85", lw=0.6, zorder=0))
    axes.scatter(places[:, 0], places[:, 1], s=min(5, points / 4), color="0.6", linewidths=0)
    axes.scatter(
        places[:, 0], places[:, 1], s=(0.8 * points) ** 2 * mass, color=COLOURS[5], lw=0, zorder=2
    )
    if (shown := flux > 1e-3).any():
        along, widths = (end - start)[shown], spacing / 9 * np.sqrt(flux[shown])
        tails = start[shown] + 0.2 * along + 0.06 * along @ [[0, -1], [1, 0]]
        for level in np.unique(levels := np.round(np.log(widths) / np.log(1.3))):
            at = levels == level
            style: dict = {
                "angles": "xy",
                "scale_units": "xy",
                "scale": 1,
                "units": "xy",
                "zorder": 3,
            }
            arrows = *tails[at].T, *0.6 * along[at].T
            axes.quiver(*arrows, width=1.3**level, color=COLOURS[1], headwidth=3.5, **style)
    for name, (x, y) in zip(model.states * (model.size <= _MOST_NAMED), places, strict=False):
        axes.text(x, y, plain(name, 24), size=FONT - 2, ha="center", va="bottom", zorder=4)
    low, high = places.min(axis=0) - spacing / 2, places.max(axis=0) + spacing / 2
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_axis_off()
