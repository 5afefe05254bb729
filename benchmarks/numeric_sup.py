"""The cost of a training step with each kind of sup, against the closed form's."""

import argparse

import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.dgm import Settings, fit

COSTS = {
    "closed form": "Sum(a[j]**2 / 2, j)",
    "one control, convex": "Sum(a[j]**2 / 2 + a[j]**4 / 4, j)",
    "coupled, convex": "Sum(a[j]**2 / 2, j) + Sum(a[j], j)**3 / 10",
}
CROWD = "(2 + sin(i**2)) * m[i]"


def seconds_per_step(cost: str, states: int) -> float:
    """The median over a few chunks, their rollouts included."""
    problem = mfcp.Problem(states=states, T=1, M=10, f=f"{cost} + {CROWD}", g=f"5 * {CROWD}")
    marks: list[tuple[int, float]] = []
    fit(
        mfcp.compile(problem),
        Settings(steps=10**4, optimiser="soap"),
        on_progress=lambda now: marks.append((now.step, now.seconds)),
        should_stop=lambda: len(marks) > 12,
    )
    taken, seconds = np.diff(marks, axis=0).T
    return float(np.median(seconds / taken))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=50)
    states = parser.parse_args().states
    print("| sup | ms a step | ratio |\n| --- | --- | --- |")
    times = []
    for name, cost in COSTS.items():
        times.append(seconds_per_step(cost, states))
        print(f"| {name} | {1e3 * times[-1]:.1f} | {times[-1] / times[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
