"""Sensitivities and sweeps, against separate plans and CasADi. Prints Markdown tables."""

import argparse
import subprocess
import tempfile
import time
import timeit

import numpy as np
import rival_casadi
from whole_run import print_row, started

import mfcp_compiler as mfcp
from mfcp_compiler.codegen.compiled_variation import variation

RANGES = {
    "lockdown": ("beta", 0.35, 0.65),
    "flatten": ("cap", 0.06, 0.15),
    "supermarket": ("load", 0.63, 1.17),
    "regions": ("gamma", 0.105, 0.195),
    "contact_rate": ("R_0", 1.4, 2.6),
}
ACCURACY = 1e-5


def command_seconds(*words: str) -> tuple[float, float]:
    """From an empty cache, and then again."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return tuple(
            timeit.repeat(lambda: started(folder, *words, **quiet).wait(), number=1, repeat=2)
        )


def sensitivities(name: str) -> list[str]:
    """The error is the worst of the three largest entries, against differences of fourth order."""
    model = mfcp.compile(mfcp.load(name))
    best, errors = mfcp.plan(model, sensitivities=True), []
    known = model.problem.inputs.settable
    named = (x for x in best.sensitivities.ranked if x.name.partition("[")[0] in known)
    for effect in list(named)[:3]:
        models, h = variation(model, (effect.name,)), 1e-3 * effect.value
        nearby = (models.at(np.array([effect.value + k * h])) for k in (-2, -1, 1, 2))
        a, b, c, d = (mfcp.plan(x, tolerance=2e-8).cost for x in nearby)
        errors.append(abs(effect.slope * 12 * h / (8 * (c - b) - (d - a)) - 1))
    warm = [
        min(timeit.repeat(lambda x=x: mfcp.plan(model, sensitivities=x), number=1, repeat=2))
        for x in (False, True)
    ]
    cold = [command_seconds("plan", name, *x)[0] for x in ((), ("--sensitivities",))]
    return [f"{max(errors):.0e}", *(f"{x:.2g} s, +{y / x - 1:.0%}" for x, y in (cold, warm))]


def sweep(name: str, seconds: float) -> list[str]:
    """IPOPT's time is that of four steps in the middle of the range, scaled to 100."""
    (key, low, high), model = RANGES[name], mfcp.compile(mfcp.load(name))
    values, grid = np.linspace(low, high, 100), f"{key}={low}:{high}:100"
    whole, one = command_seconds("sweep", name, "--vary", grid)[0], command_seconds("plan", name)[1]
    mfcp.sweep(model, {key: values[:2]}, tolerance=ACCURACY)
    began = time.perf_counter()
    costs = mfcp.sweep(model, grid, tolerance=ACCURACY).costs
    ours, models = time.perf_counter() - began, variation(model, (key,))
    true = [mfcp.plan(models.at(values[[k]])).cost for k in range(4, 100, 10)]
    steps = [mfcp.compile(mfcp.load(name, **{key: x})) for x in values[50:55]]
    cells, rival, _ = rival_casadi.to_accuracy(steps[0], costs[50], ACCURACY, seconds)
    spent = []
    for step in steps[1:] if rival.solved else ():
        rival = rival_casadi.solve(step, cells, seconds, rival)
        spent.append(rival.seconds)
    return [
        f"{whole:.0f}",
        f"{100 * one / whole:.0f}×",
        f"{np.abs(costs[4::10] / true - 1).max():.0e}",
        f"{ours:.1f}",
        f"{100 * np.mean(spent):.1f}" if spent else f"no first answer in {seconds:g}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sensitivities", "sweep"])
    parser.add_argument("problems", nargs="*", default=RANGES)
    parser.add_argument("--seconds", type=float, default=15, help="the most for one solve by IPOPT")
    options = parser.parse_args()
    if options.part == "sweep":
        headings = (
            "command, s",
            "100 commands over that",
            "worst difference",
            "`sweep`, s",
            "IPOPT, s",
        )
    else:
        headings = "worst error", "the command", "compiled"
    print_row("problem", *headings, heading=True)
    for name in options.problems:
        is_sweep = options.part == "sweep"
        print_row(name, *(sweep(name, options.seconds) if is_sweep else sensitivities(name)))


if __name__ == "__main__":
    main()
