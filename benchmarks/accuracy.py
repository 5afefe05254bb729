"""Value error and regret against the tables of true values, after default or timed training."""

import argparse

from planning import REFERENCES, model_of

from mfcp_compiler import dgm
from mfcp_compiler.tables.points import read_reference
from mfcp_compiler.verify.measurement import verify_against


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", help="names of files in tests/references")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    print("| table | seed | steps | training, s | value error | regret |\n" + "| --- " * 6 + "|")
    for table in options.tables:
        model = model_of(table)
        truth = read_reference(REFERENCES / f"{table}.csv", model.states, model.horizon)
        for seed in options.seeds:
            run = dgm.fit(model, dgm.Settings(seed=seed, seconds=options.seconds))
            phi = dgm.value_function(model, run)
            verdict = verify_against(model, phi, *truth)
            figures = f"{run.steps} | {run.seconds:.0f} | {verdict.value_error:.1e}"
            print(f"| {table} | {seed} | {figures} | {verdict.regret:.1e} |", flush=True)


if __name__ == "__main__":
    main()
