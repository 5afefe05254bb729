"""The equilibrium command."""

from typing import Annotated, Any

from typer import Exit, Option
lazy import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.cli.flow_lines import by_term, ends, figure
from mfcp_compiler.cli.options import (
    AsJson,
    Csv,
    Guess,
    Initial,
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
from mfcp_compiler.cli.printing import entries, show, table
lazy from mfcp_compiler.cli.progress import search_status
lazy from mfcp_compiler.games.equilibria import PROVED
lazy from mfcp_compiler.games.tolls import Tolls
lazy from mfcp_compiler.report import anarchy_chart
lazy from mfcp_compiler.studies.anarchy import Anarchy

_OF_EACH = (
    "cost",
    "values",
    "final",
    "exploitability",
    "error",
    "terms",
    "social_cost",
    "mixing",
    "proved",
)
_OF_ALL = ("optimal_cost", "price_of_anarchy", "worst_price_of_anarchy", "excess_cost")


def equilibrium(
    source: Source,
    overrides: Overrides = None,
    t: Time = 0.0,
    initial: Initial = None,
    tolerance: Tolerance = None,
    seconds: Seconds = None,
    guess: Guess = None,
    tolls: Annotated[
        bool, Option("--tolls", help="Give the charges that make the optimum an equilibrium.")
    ] = False,
    csv: Csv = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Find what selfish agents do from one start, and how much a planner would gain."""
    prepare_outputs(csv, plot, overwrite)
    model = compiled(source, overrides)
    with search_status("Seeking equilibria") as on_progress:
        options: dict = {"tolerance": tolerance, "seconds": seconds, "guess": guess, "tolls": tolls}
        found = mfcp.equilibrium(model, t, initial, on_progress=on_progress, **options)
    if csv:
        write_table(csv, found.columns())
    if plot:
        write_picture(plot, anarchy_chart(model, found))
    show(as_json, _data(found), *_lines(model, found))
    if found.interrupted or not found.proved:
        raise Exit(130 if found.interrupted else 1)


def _data(found: Anarchy) -> dict[str, Any]:
    each = [
        {key: getattr(x, key) for key in _OF_EACH} | {"price_of_anarchy": found.ratio(x)}
        for x in found.equilibria
    ]
    data = each[0] | {key: getattr(found, key) for key in _OF_ALL}
    data |= {"optimal_error": found.optimum.error, "initial": found.laws[0], "equilibria": each}
    if tolls := found.tolls:
        keys = "times", "running", "terminal", "exploitability"
        data["tolls"] = {key: getattr(tolls, key) for key in keys}
    return data


def _lines(model: mfcp.Model, found: Anarchy) -> list[str]:
    best, ratio = found.optimum, found.price_of_anarchy
    gain = (
        f"{found.exploitability:.1e}, or {found.exploitability / (found.size or 1):.1e} of the cost"
    )
    lines = [
        f"Equilibrium: cost {figure(found.cost, found.error)}. A best reply gains {gain}."
        if found.proved
        else f"No equilibrium was proved. The nearest flow costs {found.cost:.6g}, but a best "
        f"reply to it gains {gain}, and {PROVED:g} is the most allowed.",
        *[f"With all who arrive later, the population pays {found.social_cost:.7g}:"]
        * model.is_open,
        by_term(found.terms),
        f"U({found.times[0]:g}) = ({entries(model.states, found.values, 7)})",
        *ends(model, found.times, found.laws),
        *[f"For {found.mixing:.0%} of the time agents mix. The controls are then their mean."]
        * (found.mixing >= 0.01),
        f"The planner's optimum: {figure(best.cost, best.error)}"
        + f", but {best.reason}" * (not best.settled),
    ]
    if found.proved and abs(found.excess_cost) <= found.error + best.error:
        lines.append("Within those errors, selfishness costs nothing.")
    elif found.proved:
        lines.append(
            f"Selfishness costs {found.excess_cost:.6g} more. "
            + (f"Price of anarchy: {ratio:.6g}" if ratio else "A ratio needs two positive costs.")
        )
    return [
        *lines,
        *_others(model, found),
        *(_toll_lines(found.tolls, found.size) if found.tolls else []),
    ]


def _others(model: mfcp.Model, found: Anarchy) -> list[str]:
    rows = [
        [
            "",
            figure(x.cost, x.error),
            f"{x.social_cost - found.optimal_cost:.6g}",
            f"{ratio:.6g}" if (ratio := found.ratio(x)) else "",
            f"{x.exploitability:.1e}",
            entries(model.states, x.final),
        ]
        for x in found.equilibria
    ]
    header = ["", "cost", "excess", "price of anarchy", "exploitability", "final law"]
    title = f"There are at least {len(rows)} equilibria. The one above is the cheapest."
    return [title, table([header, *rows])] * (len(rows) > 1)


def _toll_lines(tolls: Tolls, size: float) -> list[str]:
    shown = np.sort(np.argsort(-np.abs(tolls.running).max(axis=0), kind="stable")[:8])
    times = np.linspace(tolls.times[0], tolls.times[-1], 6)
    rows = {
        f"t = {t:g}": [np.interp(t, tolls.times, x) for x in tolls.running.T[shown]] for t in times
    }
    rows["once, at T"] = list(tolls.terminal[shown])
    noise = 1e-12 * np.abs([*rows.values()]).max()
    cells = [
        ["", when, *(f"{x * (abs(x) > noise) + 0:.5g}" for x in row)] for when, row in rows.items()
    ]
    return [
        "Tolls, per head and unit of time. --csv has every state and time",
        table([["", "", *(tolls.states[k] for k in shown)], *cells]),
        f"With them, a best reply to the planner's flow gains {tolls.exploitability:.1e}, or "
        f"{tolls.exploitability / (size or 1):.1e} of the cost.",
    ]
