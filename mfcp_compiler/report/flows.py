"""Flows over time: the law, the controls and what they cost."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.flow.keeping import held_sides, sides_along
from mfcp_compiler.model import Model
from mfcp_compiler.model.columns import point_columns
from mfcp_compiler.planning.plan import Plan
from mfcp_compiler.report.bounds import Sides, bound_columns, bound_panels
from mfcp_compiler.report.chart import (
    COLOURS,
    FONT,
    GREY,
    Chart,
    Table,
    label,
    legend,
    panels,
    plain,
    stacked,
    swatch,
)
from mfcp_compiler.report.colours import drawn_range, round_ticks
from mfcp_compiler.report.groups import MOST_EDGES, Group, control_groups, state_groups
from mfcp_compiler.report.time_axes import TimeAxis

_DASHED: dict[str, Any] = {"linestyle": (0, (3, 2)), "linewidth": 1.0}
_MOST_MAPS = 12
_MOST_TERMS = 7
_ROW = 0.085
"""In inches, of one named member in a heat map."""

Panel = Callable[[Axes], None]


def flow_chart(model: Model, flow: Flow, idle: Flow | None = None) -> Chart:
    """The flow under a feedback, against the flow `idle` of doing nothing if that is given."""
    flows = {"feedback": flow} | ({"doing nothing": idle} if idle else {})
    steps = flow.times[:: 1 + len(flow.times) // 100]
    times = np.union1d(np.linspace(flow.times[0], flow.times[-1], 101), steps)
    sides = sides_along(model, flow, times) if len(model.constraints) else None
    laws = flow.laws_at(times)
    controls = control_groups(model, laws, lambda k: flow.control(times[k], laws[k]))
    tables = [{"part": "feedback", **point_columns(model, times, laws), **_columns(controls)}]
    tables[0] |= bound_columns(model, sides) if sides else {}
    resting = None
    if idle:
        until = times[times <= idle.times[-1]]
        resting = idle.laws_at(until)
        tables.append({"part": "doing nothing", **point_columns(model, until, resting)})
    costs = _costs_by_term(flows)
    time = TimeAxis(times, model.start_date, laws)
    figure, notes = _figure(
        model, time, controls, sides, resting, partial(_draw_costs, model, costs)
    )
    outcomes = " and ".join(_outcome(name, one) for name, one in flows.items())
    caption = f"The flow from t = {times[0]:g}, on which {outcomes}.{notes}"
    return Chart("flow", "The flow under the feedback", caption, figure, stacked(tables + costs))


def plan_chart(model: Model, plan: Plan) -> Chart:
    cells, controls, sides = len(plan.controls), [], None
    if cells:
        middles = np.vstack([(plan.laws[1:] + plan.laws[:-1]) / 2, plan.laws[-1]])
        controls = control_groups(model, middles, lambda k: plan.controls[min(k, cells - 1)])
    if cells and len(model.constraints):
        sides = held_sides(model, plan.times, plan.laws, plan.controls, plan.left)
    time = TimeAxis(plan.times, model.start_date, plan.laws)
    figure, notes = _figure(model, time, controls, sides)
    table = point_columns(model, plan.times, plan.laws) | _columns(controls)
    table |= bound_columns(model, sides) if sides else {}
    caption = f"The planned flow from t = {plan.times[0]:g}, which costs {plan.cost:.7g}.{notes}"
    return Chart("plan", "The optimal flow", caption, figure, table)


def _figure(
    model: Model,
    time: TimeAxis,
    controls: list[Group],
    sides: Sides | None,
    resting: np.ndarray | None = None,
    costs: Panel | None = None,
) -> tuple[Figure, str]:
    """Lines above, and heat maps below. Only a plan has no costs, and it holds its controls."""
    assert time.laws is not None
    states, style = state_groups(model.states, time.laws), "default" if costs else "steps-post"
    idle = [] if resting is None else state_groups(model.states, resting)
    lines: list[Panel] = [partial(_draw_law, time, states, idle)] * (
        len(states) > 1 or model.is_open
    )
    lines += [partial(_draw_controls, time, group, style) for group in controls[:_MOST_MAPS]]
    lines += bound_panels(model, time, sides) if sides else []
    lines += [costs] if costs else []
    families = [x for x in (*states, *controls) if x.overall is not None]
    mapped = families[:_MOST_MAPS]
    maps: list[Panel] = [partial(_draw_map, time, x, x in states) for x in mapped]
    is_roomy = len(mapped) in (1, 2, 4) or any(len(x) > 12 for y in mapped for x in y.members)
    rows = _rows(lines, 2 if len(lines) == 4 else 3) + (low := _rows(maps, 2 if is_roomy else 3))
    members = max((min(len(x.labels), MOST_EDGES) for x in mapped), default=0)
    heights = [2.7] * (len(rows) - len(low)) + [max(1.6, 0.75 + _ROW * members)] * len(low)
    figure, grid = panels(len(rows), [len(row) for row in rows], heights)
    for row, line in zip(rows, grid, strict=True):
        for draw, axes in zip(row, line, strict=False):
            draw(axes)
    notes = " A control is left blank where its states hold no mass." * any(
        np.isnan(x.values).any() for x in controls
    )
    notes += f" The first {_MOST_MAPS} families are mapped." * (len(families) > _MOST_MAPS)
    return figure, notes


def _rows(drawings: list[Panel], across: int) -> list[list[Panel]]:
    return [drawings[k : k + across] for k in range(0, len(drawings), across)]


def _columns(controls: Sequence[Group]) -> Table:
    pairs = (pair for x in controls for pair in zip(x.labels, x.values.T, strict=True))
    return {f"control {name}": values for name, values in pairs}


def _draw_law(time: TimeAxis, states: list[Group], idle: list[Group], axes: Axes) -> None:
    keys = {}
    for k, (group, colour) in enumerate(zip(states, COLOURS, strict=False)):
        name = f"m[{group.labels[0]}]" if group.overall is None else f"{group.name}, in all"
        [keys[name]] = axes.plot(time.times, group.values.sum(axis=1), color=colour, lw=1.4)
        if idle:
            mass = idle[k].values.sum(axis=1)
            axes.plot(time.times[: len(mass)], mass, color=colour, **_DASHED)
    keys |= {"doing nothing": swatch(**_DASHED)} if idle else {}
    label(axes, y="mass", title="Law")
    time.apply(axes)
    legend(axes, keys)


def _draw_controls(time: TimeAxis, group: Group, style: str, axes: Axes) -> None:
    lines = dict(zip(group.labels, group.values.T, strict=True))
    if group.overall is not None:
        lines = {f"{group.name}, mean per head": group.overall}
    keys = {
        name: axes.plot(time.times, u, c=colour, lw=1.4, ds=style)[0]
        for (name, u), colour in zip(lines.items(), COLOURS, strict=False)
    }
    low, high = drawn_range(np.array(list(lines.values())), group.bounds)
    axes.set_ylim(low - (high - low) / 25, high + (high - low) / 25)
    label(axes, title="Controls" if len(group.labels) > 1 else "Control")
    time.apply(axes)
    legend(axes, keys)


def _draw_map(time: TimeAxis, group: Group, is_mass: bool, axes: Axes) -> None:
    values, names = group.values.T, group.members
    low, high = drawn_range(values, group.bounds)
    is_skewed = low >= 0 and np.mean(values > low + (high - low) / 4) < 0.1
    norm = PowerNorm(0.5, low, high) if is_skewed else Normalize(low, high)
    edges = np.append(time.times, time.times[-1]), np.arange(len(names) + 1) - 0.5
    colours = "viridis" if is_mass else "plasma"
    mesh = axes.pcolormesh(*edges, values, cmap=colours, norm=norm, rasterized=True)
    ticks = range(0, len(names), -(-len(names) // MOST_EDGES))
    size = FONT - 1 if len(ticks) <= 8 else FONT - 2.5
    axes.set_yticks(ticks, [plain(names[k].replace("->", " → "), 28) for k in ticks], size=size)
    axes.invert_yaxis()
    bar = axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), ticks=round_ticks(4))
    bar.ax.tick_params(labelsize=FONT - 1, length=2)
    bar.ax.yaxis.offsetText.set_fontsize(FONT - 1)
    busiest = f": the {len(names)} busiest of {len(names) + group.omitted:,} edges"
    title = f"Mass in {group.name}" if is_mass else f"Control {group.name}"
    label(axes, title=title + busiest * bool(group.omitted))
    time.apply(axes)


def _costs_by_term(flows: Mapping[str, Flow]) -> list[Table]:
    names = list(flows["feedback"].terms)
    paid = np.array([list(flow.terms.values()) for flow in flows.values()])
    sizes = np.abs(paid).max(axis=0)
    paid = np.where(np.abs(paid) < 1e-9 * sizes.sum(), 0.0, paid)
    used = np.flatnonzero(np.nan_to_num(paid).any(axis=0))
    shown = np.sort(used[np.argsort(-sizes[used])[:_MOST_TERMS]]) if len(used) > 1 else used[:0]
    costs = {names[k]: paid[:, k] for k in shown}
    if len(used) > _MOST_TERMS:
        costs["other terms"] = np.delete(paid, shown, axis=1).sum(axis=1)
    columns = np.array([*costs.values(), paid.sum(axis=1)]).T
    return [
        {"part": part, "term": [*costs, "total"], "cost": column}
        for part, column in zip(flows, columns, strict=True)
    ]


def _draw_costs(model: Model, costs: list[Table], axes: Axes) -> None:
    terms, height, keys = costs[0]["term"], 0.8 / len(costs), {}
    for k, (table, colour) in enumerate(zip(costs, (COLOURS[0], GREY), strict=False)):
        places = np.arange(len(terms)) + height * (k + 0.5) - 0.4
        bars = keys[table["part"]] = axes.barh(places, table["cost"], height, color=colour)
        axes.bar_label(bars, fmt="{:.4g}", fontsize=FONT - 2, padding=2)
    axes.set_yticks(range(len(terms)), [_term_label(x, model.states) for x in terms])
    axes.invert_yaxis()
    axes.margins(x=0.4)
    label(axes, "cost", title="Cost by term")
    legend(axes, keys)


def _term_label(term: str, states: Sequence[str]) -> str:
    """With conditions as the user wrote them, on a few short lines."""
    term = re.sub(r"Piecewise\(\(1, (.+?)\), \(0, True\)\)", r"(\1)", term)
    for name, sign in (("Eq", "=="), ("Ne", "!=")):
        term = re.sub(rf"\b{name}\(([^(),]+), ([^(),]+)\)", rf"\1 {sign} \2", term)
    names = {str(k): name for k, name in enumerate(states)}
    term = re.sub(r"(?<=\b[ij] [=!]= )\d+", lambda x: names.get(x[0], x[0]), term)
    spaced = re.sub(r"(?<!\*)\*(?!\*)", " * ", term)
    return plain(textwrap.fill(spaced, 20, max_lines=3, placeholder=" …"), 80)


def _outcome(name: str, flow: Flow) -> str:
    subject = "the feedback" if name == "feedback" else name
    if np.isnan(flow.cost):
        return f"{subject} could not be followed to the end ({flow.reason})"
    return f"{subject} costs {flow.cost:.6g}"
