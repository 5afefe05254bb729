"""The poster's table by the poster's method, with the true error. Prints a Markdown table."""

import argparse

import jax
from true_values import value_error

import mfcp_compiler as mfcp
from mfcp_compiler import dgm
from mfcp_compiler.dgm.devices import on_accelerator

SIZES = (2, 10, 50, 100, 200)
POSTER_BATCH = 10_000
FULL_SIZE = 20
"""On a processor, the batch is cut once the edges outnumber those of this many states."""


def batch_for(size: int, cap: int) -> int:
    return cap if on_accelerator() else min(cap, max(32, cap * FULL_SIZE**2 // size**2))


def row(size: int, cap: int, steps: int) -> str:
    model = mfcp.compile(mfcp.load("poster", states=size))
    settings = dgm.Settings(method="poster", batch=batch_for(size, cap), steps=steps)
    run = dgm.fit(model, settings)
    error = value_error(f"poster_{size}", model, dgm.value_function(model, run).value)
    losses = " | ".join(f"{run.history[name][-1]:.2e}" for name in ("loss", "running", "terminal"))
    return (
        f"| {size} | {settings.batch} | {run.steps} | {run.seconds:.1f} | {losses} | {error:.1e} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--batch", type=int, default=POSTER_BATCH, help="the largest batch")
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    print(f"SGD on {jax.devices()[0].device_kind}. The poster's batch is {POSTER_BATCH}.")
    if not on_accelerator():
        print(f"With no GPU, the batch is cut above {FULL_SIZE} states.")
    print("\n| d | batch | steps | seconds | total loss | running | terminal | value error |")
    print("| --- " * 8 + "|")
    for size in options.states:
        print(row(size, options.batch, options.steps), flush=True)


if __name__ == "__main__":
    main()
