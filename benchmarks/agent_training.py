"""Whole `mfcp train --agents N` commands. Prints a row of Markdown for each.

`exact` sets V^N against the lattice, at `initial` and ten random counts. `simulated` sets it
against paths of its own feedback from `initial`. A gap is to the mean field's V, by `plan`.
"""

import argparse
import time

import numpy as np
from true_values import problem_of
from whole_run import print_row, train

import mfcp_compiler as mfcp
from mfcp_compiler.agents.counts import nearest_laws
from mfcp_compiler.agents.optimum import values_at
from mfcp_compiler.runs.solution import Solution


def exact(solution: Solution) -> list[str]:
    """The error and the gap, in root mean square, their ratio, and what the verdict tells."""
    model, agents = solution.model, solution.agents
    drawn = model.state_space.draw(np.random.default_rng(2027), 10, "uniform")
    m = nearest_laws(model, agents, np.vstack([model.initial, drawn]))
    true = values_at(model, np.zeros(len(m)), np.rint(agents * m).astype(int), 1e-8)[0]
    limits = [mfcp.plan(model, initial=law, tolerance=1e-5).cost for law in m]
    error, gap = (np.sqrt(np.mean((x - true) ** 2)) for x in (solution.value(0, m), limits))
    told = solution.verdict.at_initial["gap_share"]
    return [f"{error:.1e}", f"{gap:.1e}", f"{error / gap:.2%}", f"{told:.2%}"]


def simulated(solution: Solution) -> list[str]:
    """V^N, the cost, the gap, the error's share of it, the cut in variance, the gain, the time."""
    began, run = time.perf_counter(), mfcp.simulate(solution, seed=2027)
    seconds, told = time.perf_counter() - began, solution.verdict.at_initial
    value, limit = solution.value(0, run.law), mfcp.plan(solution.model, initial=run.law).cost
    return [
        f"{value:.6g}",
        f"{run.cost:.6g} ± {run.standard_error:.0e}",
        f"{run.cost - limit:.1e}",
        f"{abs((value - run.cost) / (run.cost - limit)):.1%}",
        f"{run.costs.var() / run.estimates.var():,.0f}×",
        f"{told['gain']:.1e} ± {told['gain_error']:.0e}",
        f"{seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", choices=["exact", "simulated"])
    parser.add_argument("cases", nargs="+", help="such as poster_3:24, for 3 states and 24 agents")
    options, more = parser.parse_known_args()
    measure = {"exact": exact, "simulated": simulated}[options.against]
    for name, agents in (case.split(":") for case in options.cases):
        source, sizes = problem_of(name)
        words = (f"--set={key}={size}" for key, size in sizes.items())
        run = train(source, *words, "--agents", agents, *more)
        accepted = "yes" if run.solution.verdict.accepted else "no"
        cells = f"{run.seconds:.0f}", f"{run.gigabytes:.1f}", accepted, *measure(run.solution)
        print_row(name, agents, *cells)


if __name__ == "__main__":
    main()
