"""The error that a verdict reports without a table, against the table's. Prints a Markdown table.

A verdict is honest if the two are within a factor 3, or both are too small for the table to tell.
"""

import argparse
import time
from collections.abc import Iterator

from true_values import TABLES, model_of, truth_of

from mfcp_compiler import dgm
from mfcp_compiler.verify.measurement import short_seconds, verify, verify_against

COARSE = dict.fromkeys(
    ("two_opinions", "vaccination", "contact_rate", "lockdown", "bike_sharing"), 5e-5
) | {"herding": 1e-4}
"""The accuracy of the tables that are coarser than 1e-5."""
LARGE = ("poster_100", "poster_200", "poster_1000", "weighted_50", "weighted_200", "evacuation_16")


def rows(table: str, stages: list[int]) -> Iterator[str]:
    model = model_of(table)
    truth = truth_of(table, model)
    for steps in stages:
        phi = dgm.value_function(model, dgm.fit(model, dgm.Settings(steps=steps)))
        began = time.perf_counter()
        told = verify(model, phi, seconds=short_seconds(model))
        seconds = time.perf_counter() - began
        true = verify_against(model, phi, *truth)
        figures = (told.value_error, true.value_error, told.regret, true.regret)
        cells = " | ".join("not finite" if x is None else f"{x:.1e}" for x in figures)
        honest = agree(told.value_error, true.value_error, COARSE.get(table, 1e-5))
        yield f"| {table} | {steps} | {cells} | {'yes' if honest else 'NO'} | {seconds:.0f} |"


def agree(told: float | None, true: float | None, accuracy: float) -> bool:
    if told is None or true is None:
        return told == true
    return max(told, true) <= max(3 * min(told, true), accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="default: all but the largest")
    parser.add_argument("--steps", type=int, nargs="+", default=[50, 500], help="the stages")
    options = parser.parse_args()
    print(
        "| table | steps | value error, told | true | regret, told | true | honest | seconds |\n"
        "| --- | --- | --- | --- | --- | --- | --- | --- |"
    )
    for table in options.tables or [name for name in TABLES if name not in LARGE]:
        for row in rows(table, options.steps):
            print(row, flush=True)


if __name__ == "__main__":
    main()
