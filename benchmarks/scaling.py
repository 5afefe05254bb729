"""What a second core gives, what a step costs on rings, and what a run's answers cost."""

import resource
import subprocess
import sys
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
    run = dgm.fit(model, dgm.Settings(steps=16))
    step = run.seconds / run.steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"| a step on a ring of {d} | {1e3 * step:.0f} ms; peak memory {peak:.1f} GB |", flush=True
    )
    return step


def seconds_on(cores: int, name: str) -> float:
    """Of 2000 steps, in a process that may use so many cores."""
    code = (
        f"import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])\n"
        "import mfcp_compiler as mfcp; from mfcp_compiler import dgm\n"
        f"model = mfcp.compile(mfcp.load('{name}'))\n"
        "print(dgm.fit(model, dgm.Settings(steps=2000, optimiser='soap')).seconds)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def answers(solution: Solution) -> None:
    rng, n = np.random.default_rng(0), 100_000
    t, m = rng.random(n), rng.dirichlet(np.ones(10), n)
    each = timed(lambda: (solution.value(t, m), solution.controls(t, m))) / n
    planned = timed(lambda: [mfcp.plan(solution.model, t[k], m[k]).cost for k in range(3)]) / 3
    print(f"| answers at {n} points | {1e6 * each:.1f} µs each: {planned / each:.0f}× `plan` |")


def main() -> None:
    print("| what | measured |\n| --- | --- |")
    for name in ("supermarket", "sioux", "evacuation"):
        gain = seconds_on(1, name) / seconds_on(2, name)
        print(f"| two cores against one, `{name}` | {gain:.2f}× |", flush=True)
    small, large = ring(1000), ring(10_000)
    print(f"| the larger ring against the smaller | {large / small:.1f}× |")
    model = mfcp.compile(mfcp.load("poster", states=10))
    run = dgm.fit(model, dgm.Settings(steps=320))
    answers(Solution(model, run))


if __name__ == "__main__":
    main()
