"""`plan` against every table of true values. Prints a Markdown table."""

import argparse
import time

import numpy as np
from true_values import TABLES, model_of, truth_of

from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.planning.plan import plan


def row(table: str, points: int) -> str:
    model = model_of(table)
    t, m, values = truth_of(table, model)
    scale = error_scales(values)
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
