"""Whole `mfcp train` commands against the tables of true values. Prints a Markdown table."""

import argparse

from true_values import problem_of, truth_of
from whole_run import COLUMNS, print_row, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", help="names of files in tests/references")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    print_row("table", "seed", *COLUMNS, heading=True)
    for table in options.tables:
        source, sizes = problem_of(table)
        given = [f"--set={name}={size}" for name, size in sizes.items()]
        given += [f"--seconds={options.seconds}"] * bool(options.seconds)
        for seed in options.seeds:
            run = train(source, f"--seed={seed}", *given)
            print_row(table, seed, *run.figures(*truth_of(table, run.solution.model))[1])


if __name__ == "__main__":
    main()
