"""The commands that start from one law and follow it: simulate and agents."""

import math
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.flow_lines import by_constraint, by_term, ends, figure
from mfcp_compiler.cli.options import (
    AsJson,
    Csv,
    Initial,
    Left,
    Overrides,
    Overwrite,
    Plot,
    Run,
    Seed,
    Source,
    Time,
    Values,
    compiled,
    named_values,
    opened,
)
from mfcp_compiler.cli.outputs import prepare_outputs, write_picture, write_table
from mfcp_compiler.cli.printing import entries, note, show, table
lazy from mfcp_compiler.agents.optimum import Convergence
lazy from mfcp_compiler.agents.simulate import Simulation
lazy from mfcp_compiler.cli.progress import progress_bar
lazy from mfcp_compiler.flow.follow import Flow
lazy from mfcp_compiler.flow.keeping import worst_violation
lazy from mfcp_compiler.report import convergence_chart, flow_chart, simulation_chart
lazy from mfcp_compiler.studies.truth import Mismatch
lazy from mfcp_compiler.tables import checked_laws


def simulate(
    run: Run,
    t: Time = 0.0,
    initial: Initial = None,
    left: Left = None,
    values: Values = None,
    truth: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE", help="A parameter of the world, which the feedback does not know."
        ),
    ] = None,
    agents: Annotated[
        int | None,
        Option(metavar="N", help="Simulate N agents. [default: the run's N, or the flow]"),
    ] = None,
    replicas: Annotated[
        int | None, Option(metavar="R", help="Simulations to average. [default: chosen from N]")
    ] = None,
    seed: Seed = 0,
    csv: Csv = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Follow the learned feedback: the mean-field flow, or N agents."""
    prepare_outputs(csv, plot, overwrite)
    solution = opened(run).at(**named_values(values))
    with progress_bar("Simulating") as advance:
        result = mfcp.simulate(
            solution,
            t=t,
            initial=initial,
            left=left,
            agents=agents,
            replicas=replicas,
            seed=seed,
            truth=truth,
            on_progress=advance,
        )
    if isinstance(result, Flow):
        _write_flow(result.model or solution.model, result, csv, plot)
        _show_flow(solution.model, result, as_json)
    else:
        flow = mfcp.simulate(solution.mean_field, t=t, initial=result.law)
        assert isinstance(flow, Flow)
        _note_empty(solution.model, result, initial)
        _write_simulation(result, flow, csv, plot)
        _show_simulation(result, flow, as_json)


def agents(
    source: Source,
    agents: Annotated[
        list[str], Option(metavar="N", help="How many agents. Several: 10,20,40, or repeat it.")
    ],
    overrides: Overrides = None,
    t: Time = 0.0,
    initial: Initial = None,
    csv: Csv = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Solve the N-agent problem exactly, beside the mean field."""
    sizes = _whole_numbers(",".join(agents))
    prepare_outputs(csv, plot, overwrite)
    model = compiled(source, overrides)
    result = mfcp.agents(model, sizes, t=t, initial=initial)
    if csv:
        costs = {"cost": result.costs, "mean_field": result.mean_field, "gap": result.gaps}
        write_table(csv, {"agents": result.agents, **costs})
    if plot:
        write_picture(plot, convergence_chart(result))
    _show_convergence(model, result, as_json)


def _note_empty(model: mfcp.Model, result: Simulation, initial: str | None) -> None:
    law = checked_laws(model.initial if initial is None else initial, model.states, True)
    if lost := [x for x, m, n in zip(model.states, law, result.counts, strict=True) if m and not n]:
        names = ", ".join(lost[:8]) + ", ..." * (len(lost) > 8)
        note(f"Warning: {result.agents} agents are too few for any of them to start in {names}.")


def _write_flow(model: mfcp.Model, flow: Flow, csv: Path | None, plot: Path | None) -> None:
    if csv:
        write_table(csv, flow.columns())
    if plot:
        write_picture(plot, flow_chart(model, flow))


def _write_simulation(result: Simulation, flow: Flow, csv: Path | None, plot: Path | None) -> None:
    if csv:
        write_table(csv, result.columns())
    if plot:
        write_picture(plot, simulation_chart(result, flow))


def _show_convergence(model: mfcp.Model, result: Convergence, as_json: bool) -> None:
    results = list(zip(result.optima, result.mean_field, result.errors, result.gaps, strict=True))
    rows = [
        {**asdict(optimum), "initial": optimum.law, "mean_field": value, "error": error, "gap": gap}
        for optimum, value, error, gap in results
    ]
    cells = [
        [
            str(optimum.agents),
            f"{optimum.cost:.10g}",
            f"{value:.8g} ± {error:.1g}",
            f"{gap:.3e}",
            entries(model.states, optimum.counts, 12),
        ]
        for optimum, value, error, gap in results
    ]
    lines = [table([["N", "V^N", "V", "V^N - V", "rounded start"], *cells])]
    if result.rate is not None:
        lines.append(f"|V^N - V| falls like N^{-result.rate:.2f}.")
    show(as_json, {**rows[-1], "table": rows, "rate": result.rate}, *lines)


def _whole_numbers(text: str) -> list[int]:
    """10,20,40 is three numbers. 1,000 is refused: it would be read as 1 and 0."""
    words = [word.strip() for word in text.split(",")]
    if not all(re.fullmatch(r"[1-9][0-9]{0,17}", word) for word in words):
        raise mfcp.ProblemError(
            f"--agents takes positive whole numbers, such as 1000 or 10,20,40; got {text!r}."
        )
    return [int(word) for word in words]


def _show_flow(model: mfcp.Model, flow: Flow, as_json: bool) -> None:
    data = {
        name: getattr(flow, name) for name in ("cost", "error", "terms", "reason", "constraints")
    }
    finished, lines = math.isfinite(flow.cost), []
    if isinstance(flow, Mismatch):
        fixed, best = flow.fixed_plan, flow.optimum
        data |= {"plan_cost": fixed.cost, "plan_constraints": fixed.constraints}
        data |= {"optimal_cost": best.cost, "optimal_error": best.error}
        rivals = {"the learned feedback": flow, "the model's fixed plan": fixed}
        rows = [_compared(name, x, best.cost) for name, x in rivals.items()]
        rows.append(
            ["", "the optimum", figure(best.cost, best.error) if best.feasible else best.reason]
        )
        lines = ["In this world", table(rows)]
    show(
        as_json,
        {**data, "initial": flow.laws[0], "final": flow.laws[-1]},
        f"Cost {figure(flow.cost, flow.error)}, of which"
        if finished
        else f"The flow broke off: {flow.reason}",
        by_term(flow.terms),
        *by_constraint(flow.constraints),
        *ends(model, flow.times, flow.laws),
        *lines,
        passed=finished,
    )


def _compared(name: str, flow: Flow, least: float) -> list[str]:
    constraint, violation = worst_violation(flow.constraints)
    remark = f"{100 * (flow.cost - least) / abs(least):+.3g}%" if 0 < abs(least) < math.inf else ""
    if violation > 1e-4:
        remark = f"but it breaks '{constraint}' by {violation:.2g} of its bound"
    return ["", name, f"{flow.cost:.7g}", remark if math.isfinite(flow.cost) else flow.reason]


def _show_simulation(result: Simulation, flow: Flow, as_json: bool) -> None:
    names = "cost", "standard_error", "plain_standard_error", "terms", "agents", "replicas"
    data = {name: getattr(result, name) for name in (*names, "counts", "exact", "term_errors")}
    show(
        as_json,
        {**data, "initial": result.law, "mean_field": flow.cost},
        f"{result.agents} agents start as {entries(result.states, result.counts, 12)}.",
        f"Cost {result.cost:.8g} ± {result.standard_error:.2g} "
        f"(the standard error of {result.replicas} replicas), of which",
        by_term(result.terms, result.term_errors),
        *[f"With the paths' noise left in, the error is ± {result.plain_standard_error:.2g}."]
        * (result.steadied is not None),
        *["So many agents move in short leaps, whose own small error is not in these ±."]
        * (not result.exact),
        f"The mean-field flow from the same law costs {flow.cost:.8g}.",
    )
