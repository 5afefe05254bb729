"""`plan` against every table of true values. Prints a Markdown table."""

import argparse
import time
from pathlib import Path

import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.planning.plan import plan
from mfcp_compiler.tables.points import read_reference
from mfcp_compiler.verify.verdict import scales

REFERENCES = Path(__file__).parents[1] / "tests" / "references"
TABLES = sorted(path.stem for path in REFERENCES.glob("*.csv"))


def model_of(table: str) -> mfcp.Model:
    """`poster_50` is `poster` with 50 states."""
    name, _, states = table.rpartition("_")
    return mfcp.compile(
        mfcp.load(name, states=int(states)) if states.isdigit() else mfcp.load(table)
    )


def row(table: str, points: int) -> str:
    model = model_of(table)
    t, m, values = read_reference(REFERENCES / f"{table}.csv", model.states, model.horizon)
    scale = scales(values, np.median(np.abs(values)))
    hardest = np.argmax((model.horizon - t) * m.max(axis=1))
    errors, estimates, seconds = [], [], []
    for k in np.unique([hardest, *np.linspace(0, len(t) - 1, points - 1).astype(int)]):
        began = time.perf_counter()
        best = plan(model, t[k], m[k])
        seconds.append(time.perf_counter() - began)
        errors.append(abs(best.cost - values[k]) / scale[k])
        estimates.append(best.error / scale[k])
    return (
        f"| {table} | {len(errors)} | {max(errors):.1e} | {max(estimates):.1e} | "
        f"{np.median(seconds):.1f} | {max(seconds):.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="default: all but poster_1000")
    parser.add_argument("--points", type=int, default=3, help="rows of each table")
    options = parser.parse_args()
    print("| table | points | worst error | its own estimate | median seconds | most seconds |")
    print("| --- | --- | --- | --- | --- | --- |")
    for table in options.tables or [name for name in TABLES if name != "poster_1000"]:
        print(row(table, options.points), flush=True)


if __name__ == "__main__":
    main()
