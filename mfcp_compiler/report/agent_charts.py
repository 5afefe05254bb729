"""N agents against the mean field."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from mfcp_compiler.agents.lattice import size_bound
from mfcp_compiler.agents.optimum import Convergence, solve_agents
from mfcp_compiler.agents.simulate import Simulation, simulate_agents
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.report.chart import (
    COLOURS,
    GREY,
    Chart,
    Table,
    label,
    legend,
    mass_columns,
    panels,
    representatives,
    stacked,
    swatch,
)
from mfcp_compiler.report.groups import state_families
from mfcp_compiler.report.time_axes import TimeAxis
from mfcp_compiler.runs.solution import Solution
from mfcp_compiler.verify.feedback import feedback
from mfcp_compiler.verify.leaped_paths import simulate_own_agents

_SIZES = (10, 30, 100, 300, 1000)
_MOST_STATES = 400
_EXACT_WORK = 10**6
"""Counts times edges times N, up to which the exact optimum takes a second or two."""
_PATHS = "one replica is drawn thin, and 90% of them lie in the band"


def agents_chart(model: Model, policy: Policy) -> Chart:
    """Simulations of growing populations under a feedback, beside their limit and the optimum."""
    if model.size > _MOST_STATES:
        raise ProblemError(
            f"beyond {_MOST_STATES} states simulations take long. Use `mfcp simulate --agents`."
        )
    runs = list(_simulations(model, policy))
    flows = [follow(model, policy, 0.0, run.law, tolerance=1e-7) for run in runs]
    figure, [[left, right]] = panels(1, 2, height=3.2)
    pictured = min(2, len(runs) - 1)
    paths = _draw_paths(left, runs[pictured], flows[pictured])
    costs = {
        "N": np.array([run.agents for run in runs]),
        "cost": np.array([run.cost for run in runs]),
        "standard error": np.array([run.standard_error for run in runs]),
        "mean field": np.array([flow.cost for flow in flows]),
        "optimum": np.array([_optimum(model, run) for run in runs]),
    }
    _draw_costs(right, costs)
    caption = (
        f"Agents who follow the learned feedback, in {runs[0].replicas} exact simulations for each "
        f"N. Left: {_PATHS}. Right: the cost per head with two standard errors, and the same "
        "feedback's mean-field cost from each rounded initial law."
    )
    table = stacked([{"part": "costs", **costs}, {"part": "paths", **paths}])
    return Chart("agents", "N agents against the mean field", caption, figure, table)


def simulation_chart(simulation: Simulation, flow: Flow | None = None) -> Chart:
    """The paths and the costs of the replicas, against the mean-field `flow` if that is given."""
    figure, [[left, right]] = panels(1, 2, height=3.2)
    paths = _draw_paths(left, simulation, flow)
    costs = simulation.costs
    right.hist(costs, bins="sturges", color=COLOURS[0], alpha=0.45, edgecolor="white")
    keys = {"mean": right.axvline(simulation.cost, color=COLOURS[0])}
    if flow:
        keys["mean field"] = right.axvline(flow.cost, color="black", linestyle="--", linewidth=1)
    right.locator_params(axis="x", nbins=5)
    label(right, "cost per head", "replicas", "Cost")
    legend(right, keys)
    caption = f"{simulation.replicas} simulations of {simulation.agents:,} agents: {_PATHS}."
    table = stacked([{"part": "paths", **paths}, {"part": "costs", "cost": costs}])
    return Chart("simulation", "Simulated agents", caption, figure, table)


def own_agents_chart(solution: Solution) -> Chart:
    model, run = solution.model, simulate_own_agents(solution.network, None, solution.law_of(None))
    flow = follow(model, feedback(solution.mean_field.network), 0.0, run.law, tolerance=1e-7)
    return replace(simulation_chart(run, flow), name="agents")


def convergence_chart(convergence: Convergence) -> Chart:
    order = np.argsort(convergence.agents)
    agents, gaps = convergence.agents[order], convergence.gaps[order]
    table = {"N": agents, "V^N": convergence.costs[order], "V": convergence.mean_field[order]}
    resolved = convergence.resolved[order]
    figure, [row] = panels(1, 2 if resolved.any() else 1, height=3.2)
    keys = {
        "N agents": row[0].plot(agents, table["V^N"], "o-", color=COLOURS[0], ms=4)[0],
        "mean field": row[0].plot(agents, table["V"], "_--", color="black", lw=1)[0],
    }
    _over_agents(row[0], agents, "optimal cost per head", keys)
    if resolved.any():
        _draw_gaps(row[1], agents[resolved], np.abs(gaps[resolved]), convergence.rate)
    caption = "The exact optimum of N agents, against the mean-field value at each rounded law."
    return Chart("convergence", "Convergence in N", caption, figure, table | {"V^N - V": gaps})


def _simulations(model: Model, policy: Policy) -> Iterator[Simulation]:
    """Ever more agents, until the next simulation would take long."""
    replicas = int(np.clip(400 // model.size, 8, 160))
    for done, agents in enumerate(n for n in _SIZES if 8 * n >= model.size):
        steps: list[float] = []
        yield simulate_agents(model, policy, agents, replicas=replicas, on_progress=steps.append)
        if done and len(steps) * max(1, model.size / 60) > 500:
            return


def _optimum(model: Model, run: Simulation) -> float:
    work = size_bound(model, run.counts) * len(model.graph.source) * run.agents
    return solve_agents(model, run.agents).cost if work <= _EXACT_WORK else np.nan


def _draw_paths(axes: Axes, run: Simulation, flow: Flow | None) -> Table:
    """Of the families' totals, or else of a few states."""
    families = state_families(run.states)
    families = families if len(families) > 1 else {x: [k] for k, x in enumerate(run.states)}
    centre = flow.laws_at(run.times) if flow else run.paths.mean(axis=0)
    centre, paths = (
        np.stack([laws[..., x].sum(axis=-1) for x in families.values()], axis=-1)
        for laws in (centre, run.paths)
    )
    shown = representatives(centre, 4)
    names, paths = [list(families)[i] for i in shown], paths[:, :, shown]
    low, high = np.quantile(paths, [0.05, 0.95], axis=0)
    central, centre = "mean field" if flow else "mean", centre[:, shown]
    keys: dict = {}
    for k, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
        axes.fill_between(run.times, low[:, k], high[:, k], color=colour, alpha=0.18, linewidth=0)
        axes.step(run.times, paths[0, :, k], where="post", color=colour, linewidth=0.6)
        key = f"{name}, in all" if len(families[name]) > 1 else f"m[{name}]"
        [keys[key]] = axes.plot(run.times, centre[:, k], color=colour, linewidth=1.6)
    keys[central], keys["one replica"] = swatch(linewidth=1.6), swatch(linewidth=0.6)
    keys["5% to 95%"] = Patch(color=GREY, alpha=0.35, linewidth=0)
    label(axes, y="mass", title=f"N = {run.agents:,}")
    TimeAxis(run.times, run.model.start_date if run.model else None, centre).apply(axes)
    legend(axes, keys)
    table: Table = {"N": run.agents, "t": run.times}
    for part, laws in {central: centre, "replica": paths[0], "5%": low, "95%": high}.items():
        table |= mass_columns(names, laws, f" {part}")
    return table


def _draw_costs(axes: Axes, costs: Table) -> None:
    agents, spread = costs["N"], 2 * costs["standard error"]
    style: dict = {"fmt": "o", "color": COLOURS[0], "ms": 4, "capsize": 2.5, "lw": 1}
    keys: dict = {
        "simulated": axes.errorbar(agents, costs["cost"], spread, **style),
        "mean field": axes.plot(agents, costs["mean field"], "_--", color="black", lw=1)[0],
    }
    if np.isfinite(costs["optimum"]).any():
        [keys["planner's optimum"]] = axes.plot(
            agents, costs["optimum"], "x:", color=COLOURS[1], lw=1
        )
    _over_agents(axes, agents, "cost per head", keys)


def _draw_gaps(axes: Axes, agents: np.ndarray, gaps: np.ndarray, rate: float | None) -> None:
    fitted = "gap" if rate is None else f"gap, rate {rate:.2f}"
    reference = gaps[0] * np.sqrt(agents[0] / agents)
    keys = {
        fitted: axes.loglog(agents, gaps, "o-", color=COLOURS[0], ms=4)[0],
        "1/√N": axes.loglog(agents, reference, ":", color=GREY)[0],
    }
    _over_agents(axes, agents, "|Vᴺ − V|", keys)


def _over_agents(axes: Axes, agents: np.ndarray, quantity: str, keys: dict) -> None:
    ticks = agents[:: 1 + len(agents) // 9]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{n:,}" for n in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    label(axes, "N", quantity)
    legend(axes, keys)
