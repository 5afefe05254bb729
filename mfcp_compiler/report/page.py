"""The report: one HTML page that needs no other file, and each of its figures as files."""

import os
import threading
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mfcp_compiler import __version__
from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, follow_idle
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.presentation import formulas
from mfcp_compiler.report.agent_charts import agents_chart, own_agents_chart
from mfcp_compiler.report.chart import Chart
from mfcp_compiler.report.controls import control_chart
from mfcp_compiler.report.flows import flow_chart
from mfcp_compiler.report.game_charts import game_charts
from mfcp_compiler.report.graph_chart import graph_chart, is_drawable
from mfcp_compiler.report.history import loss_chart
from mfcp_compiler.report.mathml import mathml
from mfcp_compiler.report.value import value_chart
from mfcp_compiler.report.what_if import parameter_chart
from mfcp_compiler.runs.solution import Solution
from mfcp_compiler.verify.feedback import feedback, follow_learned

_ORDER = (
    "flow",
    "anarchy",
    "states",
    "graph",
    "parameters",
    "value",
    "controls",
    "agents",
    "losses",
)
"""On the page. The answer comes first."""

Drawing = Callable[[], list[Chart]]


@dataclass(frozen=True)
class _Plate:
    chart: Chart
    png: str
    """In base 64."""


def write_figures(solution: Solution, folder: str | os.PathLike[str]) -> list[Path]:
    """Write the figures that are quick to draw, and return their PNG files."""
    solution = solution.central
    flow = flow_chart(solution.model, *_flows(solution.mean_field))
    charts = [loss_chart(solution.checkpoint), value_chart(solution), *_owned(solution, [flow])]
    return [chart.save(folder) for chart in charts]


def report(solution: Solution, folder: str | os.PathLike[str]) -> Path:
    """Write `index.html` and each figure as PDF, PNG and CSV into `folder`. Returns the page."""
    solution = solution.central
    model, folder = solution.model, Path(folder)
    drawings = _drawings(solution)
    drawn = on_threads(partial(_plates, folder, threading.Lock()), drawings.values())
    made = dict(zip(drawings, drawn, strict=True))
    omitted = {subject: str(x) for subject, x in made.items() if isinstance(x, ProblemError)}
    plates = [plate for x in made.values() if isinstance(x, list) for plate in x]
    plates.sort(key=lambda plate: _ORDER.index(plate.chart.name))
    compiled = model if isinstance(model, CompiledModel) else None
    stated = formulas(compiled, solution.kind == "game") if compiled else []
    templates = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    html = templates.get_template("page.html").render(
        solution=solution,
        compiled=compiled,
        formulas=[(title, mathml(tex)) for title, tex in stated],
        value=solution.claim_at_initial,
        plates=plates,
        omitted=omitted,
        version=__version__,
    )
    page = folder / "index.html"
    page.write_text(html, encoding="utf-8")
    return page


def _drawings(solution: Solution) -> dict[str, Drawing]:
    """The slowest come first, so that the cores finish together."""
    model, limit = solution.model, solution.mean_field
    return {
        "N agents": lambda: [
            own_agents_chart(solution)
            if solution.agents
            else agents_chart(model, feedback(solution.network))
        ],
        "the equilibrium": lambda: game_charts(solution) if solution.kind == "game" else [],
        "the flow": lambda: _owned(solution, _answer(limit)),
        "the controls": lambda: _owned(
            solution, [control_chart(limit)] if model.control_labels else []
        ),
        "V": lambda: [value_chart(solution)],
        "the parameters": lambda: [parameter_chart(solution)] if solution.ranges else [],
        "the losses": lambda: [loss_chart(solution.checkpoint)],
    }


def _plates(folder: Path, rendering: threading.Lock, draw: Drawing) -> list[_Plate] | ProblemError:
    """One figure is rendered while another's numbers are compiled, but never two at once."""
    try:
        charts = draw()
    except ProblemError as error:  # N agents may reach a fault that the mean field avoids
        return error
    with rendering:
        return [_Plate(x, b64encode(x.save(folder).read_bytes()).decode()) for x in charts]


def _owned(solution: Solution, charts: list[Chart]) -> list[Chart]:
    """On a run of N agents, a figure of the mean field says so."""
    if not solution.agents:
        return charts
    said = f"The mean field's feedback, not that of {solution.agents:,} agents"
    for chart in charts:
        chart.figure.suptitle(said)
    return [
        replace(x, title=f"{x.title}: the mean field", caption=f"{said}. {x.caption}")
        for x in charts
    ]


def _answer(solution: Solution) -> list[Chart]:
    model, (flow, idle) = solution.model, _flows(solution)
    graphs = [graph_chart(model, flow)] if is_drawable(model) else []
    return [flow_chart(model, flow, idle), *graphs]


def _flows(solution: Solution) -> list[Flow]:
    """From `initial`: under the feedback, and doing nothing."""
    model = solution.model
    flows = partial(follow_learned, model, solution.network), partial(follow_idle, model)
    return list(on_threads(lambda flow: flow(0.0, model.initial, tolerance=1e-8), flows))
