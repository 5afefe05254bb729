"""How fast V^N tends to V, and what simulating N agents costs. Prints Markdown tables."""

import argparse
import time

import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.agents.optimum import compare_agents
from mfcp_compiler.agents.simulate import simulate_agents

CASES: list[tuple[str, dict[str, int], list[float] | None, list[int]]] = [
    ("poster", {"states": 2}, None, [20, 40, 80, 160, 320]),
    ("poster", {"states": 3}, None, [6, 12, 24, 48, 96]),
    ("two_opinions", {}, None, [20, 40, 80, 160, 320]),
    ("two_opinions", {}, [0.5, 0.5], [20, 40, 80, 160, 320]),
    ("vaccination", {}, None, [10, 20, 30, 50, 70]),
]


def rates(sizes: int) -> None:
    print("| problem | start | N | V^N − V | rate |\n| --- | --- | --- | --- | --- |")
    for name, overrides, start, agents in CASES:
        model = mfcp.compile(mfcp.load(name, **overrides))
        law = model.initial if start is None else np.array(start)
        found = compare_agents(model, agents[:sizes], initial=law)
        cells = [
            f"{name}, {model.size} states",
            ", ".join(f"{mass:g}" for mass in law),
            ", ".join(map(str, found.agents)),
            ", ".join(f"{gap:.2e}" for gap in found.gaps),
            f"{found.rate:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def simulation(steps: int | None, most: int) -> None:
    print("| problem | N | replicas | cost | standard error | steps | seconds |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in ("poster", "vaccination"):
        solution = mfcp.train(mfcp.compile(mfcp.load(name)), steps=steps)
        for agents in np.geomspace(100, most, 3).round().astype(int):
            taken: list[float] = []
            began = time.perf_counter()
            run = simulate_agents(
                solution.model, solution.network.control, agents, on_progress=taken.append
            )
            print(
                f"| {name} | {agents:,} | {run.replicas} | {run.cost:.5f} | "
                f"{run.standard_error:.1e} | {len(taken):,} | {time.perf_counter() - began:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    quick = parser.parse_args().quick
    rates(sizes=2 if quick else 5)
    print()
    simulation(steps=20 if quick else None, most=1000 if quick else 10**6)
