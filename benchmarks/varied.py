"""`train --vary` on three parameters at ±30%, against plans. Prints a Markdown table."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from whole_run import print_row, train

import mfcp_compiler as mfcp
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.problem import bundled_path

CASES = {
    "lockdown": ({"beta": 0.5, "gamma": 0.25, "price": 0.02}, {}),
    "supermarket": (
        {"load": 0.9, "wait": 1, "effort": 1},
        {
            '"n + mu': '"wait * n + effort * mu',
            "[parameters]": "[parameters]\nwait = 1\neffort = 1",
        },
    ),
    "regions": (
        {"gamma": 0.15, "contact": 0.35, "burden": 1},
        {
            '"0.35 + ': '"contact + ',
            '"harm[k]"\n': '"burden * harm[k]"\n',
            "[parameters]": "[parameters]\ncontact = 0.35\nburden = 1",
        },
    ),
}
"""The parameters, and the edits that give a name to numbers which have none in the file."""


def errors(solution: mfcp.Solution, points: int) -> np.ndarray:
    """At random parameters: half from `initial`, and half from random times and laws."""
    rng, model, found = np.random.default_rng(1), solution.model, []
    for k in range(points):
        own = solution.at(**{name: rng.uniform(*x) for name, x in solution.ranges.items()})
        t, m = rng.uniform(0, model.end), model.state_space.draw(rng, 1, "uniform")[0]
        t, m = (t, m) if k % 2 else (0.0, model.initial)
        found.append((own.value(t, m), mfcp.plan(own.model, t, m, tolerance=3e-5).cost))
    claimed, true = np.array(found).T
    return (claimed - true) / error_scales(true)


def row(name: str, points: int, compare: bool) -> list[str]:
    (values, edits), text = CASES[name], bundled_path(name).read_text()
    for old, new in edits.items():
        text = text.replace(old, new)
    options = [f"--vary={key}={0.7 * x:g}:{1.3 * x:g}" for key, x in values.items()]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "problem.toml")).write_text(text)
        run, plain = train(str(path), *options), compare and train(str(path))
    solution, verdict = run.solution, run.solution.verdict
    rng, began = np.random.default_rng(0), time.perf_counter()
    many = {key: rng.uniform(*x, 100_000) for key, x in solution.ranges.items()}
    solution.value(0, solution.model.initial, **many)
    evaluating, found = time.perf_counter() - began, errors(solution, points)
    return [
        f"{run.seconds:.0f}",
        f"{plain.seconds:.0f}" if plain else "",
        f"{np.sqrt(np.mean(found**2)):.1e}",
        f"{np.abs(found).max():.1e}",
        f"{verdict.value_error:.1e}" + ", not accepted" * (not verdict.accepted),
        f"{evaluating:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=CASES)
    parser.add_argument("--points", type=int, default=24)
    parser.add_argument("--alone", action="store_true", help="leave out the run without --vary")
    options = parser.parse_args()
    headings = "in all, s", "without `--vary`", "value error", "worst", "told", "100,000 values, s"
    print_row("problem", *headings, heading=True)
    for name in options.problems:
        print_row(name, *row(name, options.points, not options.alone))


if __name__ == "__main__":
    main()
