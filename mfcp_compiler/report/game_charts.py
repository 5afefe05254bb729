"""Figures of a game: an equilibrium beside the optimum, a sweep, and U along a flow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from mfcp_compiler.games.tolls import replayed_finely
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.columns import point_columns, value_columns
from mfcp_compiler.planning.mesh import middles
from mfcp_compiler.report.chart import (
    COLOURS,
    Chart,
    label,
    legend,
    panels,
    representatives,
    stacked,
    swatch,
)
from mfcp_compiler.report.groups import NO_MASS, acts_in, state_families
from mfcp_compiler.report.time_axes import TimeAxis
from mfcp_compiler.runs.solution import Solution
from mfcp_compiler.studies.anarchy import Anarchy, anarchy_of
from mfcp_compiler.studies.question import Question
from mfcp_compiler.verify.feedback import follow_learned, values_at

_MOST_LINES = 6
_STYLES: list[dict[str, Any]] = [
    {"lw": 1.5},
    {"lw": 1.1, "ls": (0, (3, 2))},
    {"lw": 1.1, "ls": ":"},
]

Series = tuple[np.ndarray, np.ndarray]
"""Times (k,), and a column for each line."""


def anarchy_chart(model: Model, found: Anarchy) -> Chart:
    flows: dict = {"equilibrium": found.equilibria[0], "planner": found.optimum}
    if len(found.equilibria) > 1:
        flows[f"dearest of {len(found.equilibria)} equilibria"] = found.equilibria[-1]
    families = state_families(model.states)
    families = families if len(families) > 1 else {x: [k] for k, x in enumerate(model.states)}
    masses: list = [
        (x.times, np.column_stack([x.laws[:, k].sum(axis=1) for k in families.values()]))
        for x in (flows | {"planner": replayed_finely(model, found.optimum)}).values()
    ]
    drawn: dict[str, tuple] = {"Law": (list(families), masses, list(flows))}
    if model.control_labels and len(found.optimum.controls):
        controls = [(middles(x.times), _followed(model, x)) for x in flows.values()]
        drawn["Controls"] = model.control_labels, controls, list(flows)
    drawn["An agent's cost to come, U"] = model.states, [(found.times, found.values_along)], []
    if found.tolls:
        drawn["Tolls"] = model.states, [(found.tolls.times, found.tolls.running)], []
    figure, grid = panels(*((2, 2, 5.8) if len(drawn) == 4 else (1, len(drawn), 3.1)))
    time = TimeAxis(found.times, model.start_date, found.laws)
    for axes, (title, lines) in zip(grid.flat, drawn.items(), strict=True):
        _draw(axes, time, title, *lines)
    caption = (
        f"Selfish agents pay {found.social_cost:.6g}, and a planner {found.optimal_cost:.6g}."
        + f" This is the cheapest of {len(found.equilibria)} equilibria."
        * (len(found.equilibria) > 1)
    )
    tables = [
        {"part": "equilibrium", **found.columns()},
        {"part": "planner", **found.optimum.columns()},
    ]
    return Chart("anarchy", "The equilibrium and the optimum", caption, figure, stacked(tables))


def game_charts(solution: Solution) -> list[Chart]:
    """The learned U along its own flow, and the equilibria that are found with no network."""
    model = solution.model
    flow = follow_learned(model, solution.network, 0.0, model.initial, tolerance=1e-7)
    found = anarchy_of(model, Question(tolerance=1e-4), flow)
    learned = in_batches(partial(_by_state, solution.network), 64, flow.times, flow.laws)
    true = min(found.equilibria, key=lambda x: np.abs(x.values - learned[0]).max())
    figure, [[axes]] = panels(1, 1, 3.2, 4.6)
    series = [(flow.times, learned), (true.times, true.values_along)][: 1 + true.proved]
    time = TimeAxis(flow.times, model.start_date, flow.laws)
    _draw(axes, time, "U along the flow", model.states, series, ["learned", "equilibrium"])
    table = point_columns(model, flow.times, flow.laws) | value_columns(model, learned)
    caption = "Each state's cost to come from the initial law, beside the nearest equilibrium's."
    chart = Chart("states", "An agent's cost to come", caption, figure, table)
    return [chart, *[anarchy_chart(model, found)] * found.proved]


def _followed(model: Model, flow: Any) -> np.ndarray:
    """Its controls by label, left blank where nobody follows them."""
    listed = flow.controls.reshape(len(flow.controls), -1)[:, model.control_slots]
    return np.where((acts_in(model) @ middles(flow.laws).T).T < NO_MASS, np.nan, listed)


def _draw(
    axes: Axes,
    time: TimeAxis,
    title: str,
    names: Sequence[str],
    series: list[Series],
    kinds: list[str],
) -> None:
    shown, keys = representatives(np.vstack([y for _, y in series]), _MOST_LINES), {}
    for k, colour in zip(shown, COLOURS, strict=False):
        for (t, y), style in zip(series, _STYLES, strict=False):
            axes.plot(t, y[:, k], color=colour, **style)
        keys[names[k]] = swatch(colour)
    keys |= {kind: swatch("0.3", **x) for kind, x, _ in zip(kinds, _STYLES, series, strict=False)}
    label(axes, title=title + f": {len(shown)} of {len(names):,}" * (len(shown) < len(names)))
    time.apply(axes)
    legend(axes, keys)


_by_state = jax.jit(jax.vmap(values_at, (None, 0, 0)))
