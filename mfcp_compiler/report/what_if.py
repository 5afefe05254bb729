"""Figures against a parameter: sensitivities, a sweep, and a run that varies it."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from mfcp_compiler.model.variation import spelled
from mfcp_compiler.report.chart import (
    COLOURS,
    FONT,
    WIDTH,
    Chart,
    label,
    legend,
    panels,
    plain,
    representatives,
    stacked,
    swatch,
)
from mfcp_compiler.report.colours import colour_bar, colour_scale
from mfcp_compiler.report.time_axes import TimeAxis
from mfcp_compiler.runs.solution import Solution
from mfcp_compiler.studies.sensitivities import Sensitivities
from mfcp_compiler.studies.sweep import Sweep
from mfcp_compiler.verify.feedback import follow_learned

_MOST_BARS = 24
_VALUES = 21


def sensitivity_chart(found: Sensitivities) -> Chart:
    shown = found.ranked[:_MOST_BARS]
    sizes = np.nan_to_num([x.elasticity for x in shown])
    figure, [[axes]] = panels(1, 1, 0.9 + 0.22 * len(shown), 0.7 * WIDTH)
    bars = axes.barh(range(len(shown)), sizes, color=[COLOURS[int(x > 0)] for x in sizes])
    axes.bar_label(bars, fmt="{:.3g}", fontsize=FONT - 1, padding=2)
    axes.set_yticks(range(len(shown)), [plain(x.name, 32) for x in shown])
    axes.axvline(0, color="0.2", lw=0.7)
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.15, y=0.02)
    label(axes, "% of the cost for 1% of the parameter", title="Elasticities")
    table = dict(found.to_frame().reset_index().items())
    return Chart("sensitivities", "Sensitivities", "The elasticities of V.", figure, table)


def sweep_chart(sweep: Sweep) -> Chart:
    scenarios, columns = sweep.scenarios, sweep.columns()
    moving = [k for k, x in enumerate(scenarios.values.T) if np.ptp(x)]
    if sweep.game:
        return _anarchy_sweep_chart(sweep, moving)
    shown = _shown_controls(sweep)
    figure, grid = panels(2, [1, len(shown)], [3.1, 2.8]) if len(shown) else panels(1, 1, 3.1)
    if scenarios.shape and len(moving) == 2:
        _draw_map(grid[0][0], sweep, moving, "cost", "The optimal cost")
    else:
        _draw_costs(grid[0][0], sweep, moving[0] if len(moving) == 1 else None)
    for axes, k in zip(grid[-1], shown, strict=False):
        _draw_paths(axes, sweep, k)
    caption = "The optimal cost, and the controls of a few rows. A row with no plan is left blank."
    return Chart("sweep", "Sweep", caption, figure, columns)


def _anarchy_sweep_chart(sweep: Sweep, moving: list[int]) -> Chart:
    """Where no ratio exists, the difference stands in for it."""
    columns, along = sweep.columns(), moving[0] if len(moving) == 1 else None
    has_ratio = np.isfinite(columns["price_of_anarchy"]).any()
    name = "price_of_anarchy" if has_ratio else "excess_cost"
    title = "The price of anarchy" if has_ratio else "What selfishness costs"
    if sweep.scenarios.shape and len(moving) == 2:
        figure, [[axes]] = panels(1, 1, 3.1)
        _draw_map(axes, sweep, moving, name, title)
    else:
        figure, [[upper], [lower]] = panels(2, 1, 5)
        lines = {"cheapest equilibrium": name}
        if has_ratio and np.nanmax(columns["equilibria"]) > 1:
            lines["dearest equilibrium"] = "worst_price_of_anarchy"
        _draw_columns(upper, sweep, along, lines, name.replace("_", " "), title)
        lines = {"equilibrium": "cost", "planner": "optimal_cost"}
        _draw_columns(lower, sweep, along, lines, "cost", "Costs")
        upper.set_xlim(lower.get_xlim())
    return Chart("sweep", "Sweep", f"{title}. A row with no proof is left blank.", figure, columns)


def _draw_costs(axes: Axes, sweep: Sweep, along: int | None) -> None:
    columns = sweep.columns()
    sizes = {k: np.nansum(np.abs(columns[f"cost[{k}]"])) for k in sweep.model.term_names}
    used = [k for k in sorted(sizes, key=lambda k: -sizes[k]) if sizes[k]][:6]
    lines = {"cost": "cost"} | {f"of {k}": f"cost[{k}]" for k in used if used[1:]}
    _draw_columns(axes, sweep, along, lines, "cost", "The optimal cost")


def _draw_columns(
    axes: Axes, sweep: Sweep, along: int | None, lines: dict[str, str], quantity: str, title: str
) -> None:
    """Against the one parameter that moves, or else row by row. The first line is the main one."""
    scenarios, rows = sweep.scenarios, np.array(sorted(sweep.rows), int)
    x = rows + 1 if along is None else scenarios.values[rows, along]
    order, columns, keys = np.argsort(x, kind="stable"), sweep.columns(), dict[str, Any]()
    style: dict = {"marker": "o" * (len(rows) <= 30 or along is None), "ms": 3}
    style |= {"ls": ""} if along is None else {}
    for (name, column), colour in zip(lines.items(), ("k", *COLOURS), strict=False):
        y = np.take(columns[column], order)
        [keys[name]] = axes.plot(x[order], y, c=colour, lw=1.1 if keys else 1.8, **style)
    if len(failed := x[np.isnan(columns["cost"])]):
        on_axis = axes.get_xaxis_transform()
        [keys["no plan"]] = axes.plot(failed, 0 * failed + 0.03, "x", c="0.4", transform=on_axis)
    if along is None and len(rows) <= 24 and scenarios.labels:
        names = next(iter(scenarios.labels.values()))
        axes.set_xticks(x, [plain(names[k], 16) for k in rows], rotation=30 * (len(rows) > 6))
    label(axes, "row" if along is None else scenarios.names[along], quantity, title)
    axes.legend(
        keys.values(),
        map(plain, keys),
        fontsize=FONT - 1,
        frameon=False,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )


def _draw_map(axes: Axes, sweep: Sweep, moving: list[int], column: str, title: str) -> None:
    (x, across), (y, up) = (
        np.unique(sweep.scenarios.values[:, k], return_inverse=True) for k in moving
    )
    costs = np.full((len(y), len(x)), np.nan)
    done = sorted(sweep.rows)
    costs[up[done], across[done]] = sweep.columns()[column]
    scale = colour_scale([costs], "viridis")
    axes.pcolormesh(x, y, costs, shading="nearest", cmap=scale.colours, norm=scale.norm)
    colour_bar(axes.figure, scale, [axes], column.replace("_", " "))  # type: ignore[arg-type]
    first, second = (sweep.scenarios.names[k] for k in moving)
    label(axes, first, second, title)


def _shown_controls(sweep: Sweep) -> np.ndarray:
    slots = sweep.model.control_slots
    paths = [
        x.controls.reshape(len(x.controls), -1)[:, slots]
        for x in sweep.plans.values()
        if x.controls.size
    ]
    return representatives(np.vstack(paths), 2) if paths else slots[:0]


def _draw_paths(axes: Axes, sweep: Sweep, k: int) -> None:
    model, scenarios, keys = sweep.model, sweep.scenarios, {}
    moving = np.flatnonzero(np.ptp(scenarios.values, axis=0))
    plans = [(row, x) for row, x in sorted(sweep.plans.items()) if x.controls.size]
    for (row, plan), share in zip(plans, np.linspace(0, 0.9, len(plans)), strict=True):
        u = plan.controls.reshape(len(plan.controls), -1)[:, model.control_slots[k]]
        name = ", ".join(f"{x:.5g}" for x in scenarios.values[row, moving])
        name = next((x[row] for x in scenarios.labels.values()), name)
        colour = colormaps["viridis"](share)
        axes.stairs(u, plan.times, baseline=None, color=colour, lw=1.3)
        keys[name or str(row + 1)] = swatch(colour)
    by = next(iter(scenarios.labels), ", ".join(np.take(scenarios.names, moving)) or "row")
    label(axes, title=f"{model.control_labels[k]}, by {by}")
    TimeAxis(max((x.times for _, x in plans), key=np.max), model.start_date).apply(axes)
    legend(axes, keys)


def parameter_chart(solution: Solution) -> Chart:
    """The controls are read where the flow from `initial` uses them most."""
    model, names = solution.model, list(solution.ranges)
    flow = follow_learned(model, solution.network, 0.0, model.initial, tolerance=1e-6)
    rows = np.linspace(0, len(flow.times) - 1, 24).astype(int)
    efforts = [
        np.abs(flow.control(flow.times[k], flow.laws[k]) - model.control_set.project(0.0)).sum()
        for k in rows[:-2]
    ]
    k = rows[np.argmax(efforts)]
    left = (
        None
        if flow.left is None
        else dict(zip(model.constraints.budgets, flow.left[k].clip(0), strict=True))
    )
    figure, grid = panels(len(names), 1 + bool(model.control_labels), 2.3 * len(names))
    tables = []
    for name, row in zip(names, grid, strict=True):
        low, high = solution.ranges[name]
        x = np.linspace(low, high, _VALUES)
        laws = np.array([solution.at(**{name: y}).model.initial for y in x])
        given: dict = {name: x}
        values = solution.value(np.zeros(_VALUES), laws, **given)
        row[0].plot(x, values, color="black", lw=1.4)
        label(row[0], name, "V(0, initial)")
        tables.append({"parameter": name, "at": x, "V": values})
        if model.control_labels:
            u = solution.listed_controls(flow.times[k], flow.laws[k], left, aim=False, **given)
            shown = {model.control_labels[j]: u[:, j] for j in representatives(u, 4)}
            lines = zip(shown.items(), COLOURS, strict=False)
            legend(row[1], {key: row[1].plot(x, y, c=c, lw=1.4)[0] for (key, y), c in lines})
            label(row[1], name, f"control at t = {flow.times[k]:.3g}")
            tables[-1] |= {f"control {key}": y for key, y in shown.items()}
    caption = (
        "V at the start, and the feedback at one point of the flow from there, against each varied "
        f"parameter. The others, and all other figures, have {spelled(names, solution.chosen({}))}."
    )
    return Chart("parameters", "Against each parameter", caption, figure, stacked(tables))
