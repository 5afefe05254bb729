"""`plan` against CasADi with IPOPT, to the same error in the cost. Prints a Markdown table.

Compiling is left out on both sides. IPOPT's mesh is doubled until it is as accurate as asked, and
only its last solve is timed. The true value is that of a far tighter plan.
"""

import argparse
import time

import rival_casadi
from whole_run import print_row
from zoo import problem_file

import mfcp_compiler as mfcp

PROBLEMS = (
    "flatten",
    "lockdown_budget",
    "endemic",
    "dengue",
    "vaccine_priority",
    "supermarket",
    "regions",
)


def race(name: str, accuracy: float, seconds: float) -> list[object]:
    problem = mfcp.Problem.from_toml(problem_file(int(name))) if name.isdigit() else mfcp.load(name)
    model = mfcp.compile(problem)
    true = mfcp.plan(model, tolerance=accuracy / 20).cost
    began = time.perf_counter()
    ours = mfcp.plan(model, tolerance=accuracy).cost
    spent = time.perf_counter() - began
    cells, rival, error = rival_casadi.to_accuracy(model, true, accuracy, seconds)
    short = "" if rival.solved and error <= accuracy else "over "
    return [
        f"{name if not name.isdigit() else 'zoo ' + name}",
        model.size,
        f"{spent:.2f}",
        f"{abs(ours / true - 1):.0e}",
        cells,
        f"{rival.seconds:.2f}",
        f"{error:.0e}" if rival.solved else "no answer",
        f"{short}{rival.seconds / spent:.2g}×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS, help="names, or seeds of the zoo")
    parser.add_argument("--accuracy", type=float, default=1e-5)
    parser.add_argument("--seconds", type=float, default=60, help="the most for one solve by IPOPT")
    options = parser.parse_args()
    headings = (
        "problem",
        "states",
        "ours, s",
        "error",
        "IPOPT's cells",
        "its s",
        "its error",
        "its time over ours",
    )
    print_row(*headings, heading=True)
    for name in options.problems:
        print_row(*race(name, options.accuracy, options.seconds))


if __name__ == "__main__":
    main()
