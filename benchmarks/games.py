"""Whole `mfcp train --game` and `mfcp equilibrium` commands. Prints Markdown tables.

A true U is from a table in tests/references or else from `equilibrium`, at `initial` and at starts
that are half uniform and half on faces.
"""

import argparse
import json
import subprocess
import tempfile
import time

import numpy as np
from true_values import REFERENCES, problem_of
from whole_run import print_row, started, train

import mfcp_compiler as mfcp
from mfcp_compiler.games.equilibria import equilibria
from mfcp_compiler.tables import read_reference
from mfcp_compiler.verify.measurement import verify_against


def truth(name: str, model: mfcp.Model, points: int) -> tuple[np.ndarray, ...]:
    table = REFERENCES / f"{name}.csv"
    if table.exists() and "U[" in table.read_text():
        return read_reference(table, model.states, model.horizon, by_state=True)
    rng, space = np.random.default_rng(16), model.state_space
    t = np.append(0, model.end * rng.uniform(-0.25, 1, 2 * (points // 2)).clip(0))
    m = np.vstack([model.initial, *(space.draw(rng, points // 2, x) for x in ("uniform", "face"))])
    found = [equilibria(model, *start, 1e-5, anchors=1)[0] for start in zip(t, m, strict=True)]
    assert all(x.proved for x in found)
    return t, m, np.array([x.values for x in found])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "equilibrium"])
    parser.add_argument("games", nargs="+", help="bundled names; a suffix such as _15 is a size")
    parser.add_argument("--points", type=int, default=24)
    options, more = parser.parse_known_args()
    for name in options.games:
        source, sizes = problem_of(name)
        words = [source, *(f"--set={key}={size}" for key, size in sizes.items()), *more]
        if options.command == "equilibrium":
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                process = started(folder, "equilibrium", *words, "--json", stdout=subprocess.PIPE)
                found = json.loads(process.communicate()[0])
            seconds, share = time.perf_counter() - began, found["exploitability"] / found["cost"]
            print_row(
                name,
                f"{seconds:.0f}",
                f"{found['cost']:.8g}",
                f"{share:.0e}",
                found["price_of_anarchy"],
            )
            continue
        run = train(*words, "--game")
        solution, told = run.solution, run.solution.verdict
        true = verify_against(
            solution.model, solution.network, *truth(name, solution.model, options.points)
        )
        figures = true.value_error, true.worst_error, true.exploitability, told.value_error
        last = solution.checkpoint
        print_row(
            name,
            last.steps,
            f"{last.seconds:.0f}",
            f"{run.seconds:.0f}",
            *(f"{x:.1e}" for x in figures),
            told.accepted,
        )


if __name__ == "__main__":
    main()
