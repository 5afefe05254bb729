"""Whole commands on problems with constraints, births or no horizon. Prints a Markdown table."""

import argparse
import subprocess
import tempfile
import time
import timeit

import numpy as np
from whole_run import print_row, started, train

import mfcp_compiler as mfcp
from mfcp_compiler.flow.keeping import worst_violation

TRUE = {
    "flatten": 2.3380631,
    "lockdown_budget": 0.594903,
    "endemic": 14.58226,
    "dengue": 1201967.1,
    "vaccine_priority": 126.9993,
}
"""V at `initial`, from tests/references/README.md."""


def planning_seconds(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        started(folder, "plan", name, stdout=subprocess.DEVNULL).wait()
        return time.perf_counter() - began


def polishing_gain(solution: mfcp.Solution) -> float:
    """The time of plans from scratch over that of polishing, at points along the flow."""
    flow = mfcp.simulate(solution)
    rows = np.linspace(0, 0.6 * len(flow.times), 4).astype(int)
    t, m, budgets = flow.times[rows], flow.laws[rows], solution.model.constraints.budgets
    left = dict(zip(budgets, flow.left[rows].T.clip(0), strict=True)) if budgets else {}

    def from_scratch() -> None:
        for k in range(len(t)):
            own = {name: x[k] for name, x in left.items()}
            mfcp.plan(solution.model, t[k], m[k], left=own, tolerance=1e-6)

    ways = from_scratch, lambda: solution.polished(t, m, left)
    slow, fast = (timeit.repeat(way, number=1, repeat=2)[1] for way in ways)
    return slow / fast


def trained(name: str) -> list[str]:
    run = train(name)
    verdict, flow = run.solution.verdict, mfcp.simulate(run.solution)
    return [
        f"{run.seconds:.0f}",
        f"{verdict.value_error:.1e}" + ", not accepted" * (not verdict.accepted),
        f"{verdict.worst_error:.1e}",
        "" if verdict.violation is None else f"{verdict.violation:.0e}",
        f"{flow.cost / TRUE[name] - 1:.1e}",
        f"{worst_violation(flow.constraints)[1]:.0e}" if flow.constraints else "",
        f"{polishing_gain(run.solution):.1f}×" if run.solution.model.size <= 10 else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=TRUE)
    told = "value error", "worst error", "worst violation"
    first = "overpaid from `initial`", "its violation", "`--polish`"
    print_row("problem", "`plan`, s", "`train`, s", *told, *first, heading=True)
    for name in parser.parse_args().problems:
        print_row(name, f"{planning_seconds(name):.1f}", *trained(name))


if __name__ == "__main__":
    main()
