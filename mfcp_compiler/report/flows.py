"""Flows over time: the law, the controls and what they cost."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.planning.plan import Plan
from mfcp_compiler.report.chart import (
    COLOURS,
    FONT,
    GREY,
    Chart,
    Table,
    label,
    legend,
    mass_columns,
    panels,
    plain,
    representatives,
    stacked,
    swatch,
    time_axis,
)

_MOST_GREY = 300
_DASHED: dict[str, Any] = {"linestyle": (0, (3, 2)), "linewidth": 1.0}


def flow_chart(model: Model, flow: Flow, idle: Flow | None = None) -> Chart:
    """The flow under a feedback, against the flow `idle` of doing nothing if that is given."""
    flows = {"feedback": flow} | ({"doing nothing": idle} if idle else {})
    steps = flow.times[:: 1 + len(flow.times) // 150]
    times = np.union1d(np.linspace(flow.times[0], flow.times[-1], 151), steps)
    laws = flow.laws_at(times)
    controls = _leading_controls(model, lambda k: flow.controls_at(times[[k]])[0], len(times))
    figure, [row] = panels(1, 2 + bool(controls), height=3.0)
    shown, keys = _draw_laws(row[0], model.states, times, laws)
    tables = [{"part": "feedback", "t": times, **mass_columns(model.states, laws), **controls}]
    if idle:
        until = times[times <= idle.times[-1]]
        resting = idle.laws_at(until)
        for i, colour in zip(shown, COLOURS, strict=False):
            row[0].plot(until, resting[:, i], color=colour, **_DASHED)
        keys["doing nothing"] = swatch(**_DASHED)
        tables.append({"part": "doing nothing", "t": until, **mass_columns(model.states, resting)})
    legend(row[0], keys)
    if controls:
        _draw_controls(row[1], model, times, controls)
        time_axis(row[1], times, laws)
    tables += _draw_costs(row[-1], flows)
    costs = " and ".join(_outcome(name, one) for name, one in flows.items())
    caption = f"The flow from t = {times[0]:g}, on which {costs}."
    return Chart("flow", "The flow under the feedback", caption, figure, stacked(tables))


def plan_chart(model: Model, plan: Plan) -> Chart:
    cells = len(plan.controls)
    held = np.minimum(np.arange(cells + 1), cells - 1)
    controls = _leading_controls(model, lambda k: plan.controls[held[k]], cells and cells + 1)
    figure, [row] = panels(1, 1 + bool(controls), height=3.0)
    legend(row[0], _draw_laws(row[0], model.states, plan.times, plan.laws)[1])
    if controls:
        _draw_controls(row[1], model, plan.times, controls, drawstyle="steps-post")
        time_axis(row[1], plan.times, plan.laws)
    table = {"t": plan.times, **mass_columns(model.states, plan.laws), **controls}
    caption = f"The planned flow from t = {plan.times[0]:g}, which costs {plan.cost:.7g}."
    return Chart("plan", "The optimal flow", caption, figure, table)


def _draw_laws(
    axes: Axes, states: Sequence[str], times: np.ndarray, laws: np.ndarray
) -> tuple[np.ndarray, dict]:
    """The masses that move most in colour, and others in grey. Returns the former, and keys."""
    shown = representatives(laws, len(COLOURS))
    others = np.setdiff1d(np.argsort(-np.ptp(laws, axis=0))[:_MOST_GREY], shown)
    axes.plot(times, laws[:, others], color=GREY, linewidth=0.4)
    keys = {}
    for i, colour in zip(shown, COLOURS, strict=False):
        [keys[f"m[{states[i]}]"]] = axes.plot(times, laws[:, i], color=colour, linewidth=1.4)
    if len(others):
        keys["other states"] = swatch(color=GREY, linewidth=0.6)
    if len(states) > 50:  # masses of 1 and of 1/d must both be seen
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(1 / len(states))))
    time_axis(axes, times, laws)
    label(axes, "t", "mass", "Law")
    return shown, keys


def _leading_controls(model: Model, control: Callable[[int], np.ndarray], times: int) -> Table:
    """The few controls that vary most, as columns. `control` gives u at each numbered time."""
    if not times or not model.control_labels:
        return {}
    listed = jax.jit(model.listed_controls)
    sample = np.array([listed(control(k)) for k in np.linspace(0, times - 1, 12).astype(int)])
    shown = representatives(sample, 4)
    columns = np.array([np.asarray(listed(control(k)))[shown] for k in range(times)]).T
    return {f"control {model.control_labels[k]}": u for k, u in zip(shown, columns, strict=True)}


def _draw_controls(
    axes: Axes, model: Model, times: np.ndarray, controls: Table, drawstyle: str = "default"
) -> None:
    keys = {
        name.removeprefix("control "): axes.plot(times, u, c=colour, lw=1.4, ds=drawstyle)[0]
        for (name, u), colour in zip(controls.items(), COLOURS, strict=False)
    }
    total = len(model.control_labels)
    label(axes, "t", title="Controls" + f" ({len(keys)} of {total:,})" * (len(keys) < total))
    legend(axes, keys)


def _draw_costs(axes: Axes, flows: Mapping[str, Flow]) -> list[Table]:
    names = list(flows["feedback"].terms)
    paid = np.array([list(flow.terms.values()) for flow in flows.values()])
    sizes = np.abs(paid).max(axis=0)
    shown = [k for k in np.sort(np.argsort(-sizes)[:6]) if 0 < sizes[k] < sizes.sum()]
    terms, height = [*(names[k] for k in shown), "total"], 0.8 / len(flows)
    tables, keys = [], {}
    for k, (part, colour) in enumerate(zip(flows, (COLOURS[0], GREY), strict=False)):
        costs = np.append(paid[k, shown], paid[k].sum())
        places = np.arange(len(terms)) + height * (k + 0.5) - 0.4
        keys[part] = axes.barh(places, costs, height, color=colour)
        axes.bar_label(keys[part], fmt="{:.4g}", fontsize=FONT - 2, padding=2)
        tables.append({"part": part, "term": terms, "cost": costs})
    axes.set_yticks(range(len(terms)), map(plain, terms))
    axes.invert_yaxis()
    axes.margins(x=0.35)
    label(axes, "cost", title="Cost by term")
    legend(axes, keys)
    return tables


def _outcome(name: str, flow: Flow) -> str:
    subject = "the feedback" if name == "feedback" else name
    if np.isnan(flow.cost):
        return f"{subject} could not be followed to the end ({flow.reason})"
    return f"{subject} costs {flow.cost:.6g}"
