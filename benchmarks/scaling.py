"""What a step costs on rings and against matrix products, and a run's values and controls."""

import resource
import time
from collections.abc import Callable

import jax
import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler import dgm
from mfcp_compiler.runs.solution import Solution


def timed(work: Callable[[], object]) -> float:
    """Seconds of a second call, so without compilation."""
    work()
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def ring(d: int) -> float:
    edges = "Mod(i - j, d) == 1 or Mod(j - i, d) == 1"
    f = "Sum(a[j]**2 / 2, j) + 2 * m[i]"
    model = mfcp.compile(mfcp.Problem(states=d, T=1, M=20, f=f, g="10 * m[i]", edges=edges))
    run = dgm.fit(model, dgm.Settings(steps=16, batch=64))
    step = run.seconds / run.steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"| a step on a ring of {d} | {1e3 * step:.0f} ms; peak memory {peak:.1f} GB |", flush=True
    )
    return step


def matrix_rate(run: dgm.Checkpoint) -> None:
    """Counts the products for half of the symmetric Gram matrix, and its factorisation."""
    recipe = run.record["recipe"]
    rows = recipe["batch"] + recipe["anchors"]
    sides = sum(sum(matrix.shape) for matrix in run.group("weights").values())
    rate = (4 * rows**2 * sides + rows**3 / 3) * run.steps / run.seconds / 1e9
    square, product = jax.numpy.ones((2000, 2000)), jax.jit(lambda a: a @ a)
    peak = 2 * 2000**3 / timed(lambda: product(square).block_until_ready()) / 1e9
    share = f"{rate / peak:.0%} of a large product's {peak:.0f}"
    print(f"| a step at 10 states, batch {recipe['batch']} | {rate:.0f} GFLOP/s: {share} |")


def answers(solution: Solution) -> None:
    rng, n = np.random.default_rng(0), 100_000
    t, m = rng.random(n), rng.dirichlet(np.ones(10), n)
    each = timed(lambda: (solution.value(t, m), solution.controls(t, m))) / n
    planned = timed(lambda: [mfcp.plan(solution.model, t[k], m[k]).cost for k in range(3)]) / 3
    print(f"| answers at {n} points | {1e6 * each:.1f} µs each: {planned / each:.0f}× `plan` |")


def main() -> None:
    print("| what | measured |\n| --- | --- |")
    small, large = ring(1000), ring(10_000)
    print(f"| the larger ring against the smaller | {large / small:.1f}× |")
    model = mfcp.compile(mfcp.load("poster", states=10))
    run = dgm.fit(model, dgm.Settings(steps=320, batch=384))
    matrix_rate(run)
    answers(Solution(model, run))


if __name__ == "__main__":
    main()
