"""The plan command."""

from typing import Annotated

from typer import Exit, Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.flow_lines import by_constraint, by_term, ends, figure
from mfcp_compiler.cli.options import (
    AsJson,
    Csv,
    Every,
    Guess,
    Initial,
    Left,
    Overrides,
    Overwrite,
    Plot,
    Seconds,
    Source,
    Time,
    Tolerance,
    compiled,
)
from mfcp_compiler.cli.outputs import prepare_outputs, write_picture, write_table
from mfcp_compiler.cli.printing import note, show, table
lazy from mfcp_compiler.cli.progress import search_status
lazy from mfcp_compiler.planning.result import Plan
lazy from mfcp_compiler.report import plan_chart, sensitivity_chart
lazy from mfcp_compiler.studies.sensitivities import Sensitivities

_MOST_EFFECTS = 40
_KEYS = (
    "cost",
    "error",
    "settled",
    "reason",
    "other_costs",
    "terms",
    "paid",
    "feasible",
    "constraints",
)


def plan(
    source: Source,
    overrides: Overrides = None,
    t: Time = 0.0,
    initial: Initial = None,
    left: Left = None,
    every: Every = None,
    tolerance: Tolerance = None,
    seconds: Seconds = None,
    guess: Guess = None,
    sensitivities: Annotated[
        bool, Option("--sensitivities", help="Give dV/dθ for every parameter. --plot draws those.")
    ] = False,
    csv: Csv = None,
    costates: Annotated[bool, Option("--costates", help="Add columns p[NAME] to --csv.")] = False,
    plot: Plot = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Find the optimal flow from one start, with no network. Ctrl-C gives the best so far."""
    prepare_outputs(csv, plot, overwrite)
    model = compiled(source, overrides)
    with search_status("Planning") as on_progress:
        best = mfcp.plan(
            model,
            t,
            initial,
            left=left,
            every=every,
            tolerance=tolerance,
            seconds=seconds,
            guess=guess,
            sensitivities=sensitivities,
            on_progress=on_progress,
        )
    if model.domain and not (inside := model.state_space.in_domain(best.laws)).all():
        note(
            f"Warning: the plan is outside `domain` at t = {best.times[inside.argmin()]:.4g}. "
            "That only says where training starts. To keep flows inside, use [constraints]."
        )
    if csv:
        slopes = zip(model.states, best.costates.T, strict=True) if costates else ()
        write_table(csv, best.columns() | {f"p[{name}]": x for name, x in slopes})
    if plot:
        found = best.sensitivities
        write_picture(plot, sensitivity_chart(found) if found else plan_chart(model, best))
    data = {name: getattr(best, name) for name in _KEYS}
    data |= {"initial": best.laws[0], "final": best.laws[-1], "costates": best.costates[0]}
    if sensitivities:
        data["sensitivities"] = best.sensitivities
        data["sensitivity_errors"] = best.sensitivities and best.sensitivities.errors
    show(as_json, data, *_lines(model, best))
    if best.interrupted or not best.feasible:
        raise Exit(130 if best.interrupted else 1)


def _lines(model: mfcp.Model, best: Plan) -> list[str]:
    if not best.feasible:
        return [f"{best.reason[0].upper()}{best.reason[1:]}.", *by_constraint(best.constraints)]
    others = ", ".join(f"{cost:.4g}" for cost in best.other_costs)
    dearer = best.paid - best.cost > 1e-4 * abs(best.cost)
    return [
        f"Cost {figure(best.cost, best.error)}: {best.reason}",
        by_term(best.terms),
        *[f"The listed controls, each held for a while, pay {best.paid:.6g}."] * dearer,
        *by_constraint(best.constraints),
        *[f"Other local optima cost {others}."] * bool(others),
        *ends(model, best.times, best.laws),
        *(_sensitivity_lines(best.sensitivities) if best.sensitivities else []),
    ]


def _sensitivity_lines(found: Sensitivities) -> list[str]:
    rows = [
        ["", x.name, f"{x.value:.6g}", figure(x.slope, x.error), f"{x.elasticity:+.4g}"]
        for x in found.ranked[:_MOST_EFFECTS]
    ]
    fixed = ", ".join(name for name, x in found.items() if x is None)
    return [
        "Sensitivities. An elasticity is the per cent of the cost for 1% of the parameter",
        table([["", "parameter", "value", "dV/dθ", "elasticity"], *rows]),
        *["  The rest are smaller. --json has every entry."] * (len(found.ranked) > _MOST_EFFECTS),
        *[f"  None, since they fix the structure or are infinite: {fixed}."] * bool(fixed),
    ]
