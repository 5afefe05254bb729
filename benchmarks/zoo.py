"""Default training on problems that are drawn from seeds. Prints a Markdown table.

A true value is the lower of `plan` and the re-optimised feedback. Seeds 0 to 19 served for tuning.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from families import FAMILIES
from whole_run import COLUMNS, print_row, train

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.flow.follow import Flow, follow_all
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.planning.improve import multistart, reoptimised
from mfcp_compiler.planning.plan import Effort
from mfcp_compiler.verify.feedback import feedback

KINDS = ("uniform", "face", "uniform", "vertex", "blend", "near", "face", "uniform")


def problem_file(seed: int) -> str:
    keys = FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
    return "".join(f"{key} = {_toml(value)}\n" for key, value in keys.items())


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(x)}" for k, x in value.items()) + "}"
    return json.dumps(value, default=lambda x: x.tolist())


def true_values(model: Model, phi: ValueFunction, points: int) -> tuple[np.ndarray, ...]:
    """At t = 0 and `initial`, and at starts of every kind."""
    rng = np.random.default_rng(2**40)
    space, laws = model.state_space, [model.initial[None]]
    for kind in np.resize(KINDS, points - 1):
        law = space.draw(rng, 1, "uniform" if kind == "near" else kind)
        laws.append(space.near_initial(rng, law) if kind == "near" else law)
    t = model.horizon * np.append(0, rng.uniform(-0.25, 1, points - 1).clip(0))
    m = np.vstack(laws)

    def lowest(flow: Flow) -> float:
        polished = reoptimised(model, flow, Effort(1, 32, 3, 100))
        return multistart(model, flow, polished, Effort(2, 16, 4, 100))

    flows = follow_all(model, feedback(phi), t, m, tolerance=1e-8)
    return t, m, np.fromiter(on_threads(lowest, flows), float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=int, help="each draws one problem")
    parser.add_argument("--points", type=int, default=33)
    parser.add_argument("--show", action="store_true", help="print the problem files instead")
    options = parser.parse_args()
    if options.show:
        print(*map(problem_file, options.seeds), sep="\n")
        return
    print_row("seed", "family", "states", *COLUMNS, heading=True)
    errors = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "drawn.toml"
            path.write_text(problem_file(seed))
            run = train(str(path))
        error, cells = run.figures(
            *true_values(run.solution.model, run.solution.network, options.points)
        )
        print_row(seed, FAMILIES[seed % len(FAMILIES)].__name__, run.solution.model.size, *cells)
        errors.append(error)
    print(f"\nValue error: median {np.median(errors):.1e}, worst {max(errors):.1e}.")


if __name__ == "__main__":
    main()
