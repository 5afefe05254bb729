"""`mfcp compile` on ever longer lists of links: seconds and memory. Prints a Markdown table."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from whole_run import print_row, started

PROBLEM = """
T = 10
M = 5
edges = { file = "links.csv" }
f = "Sum(length[i, j]**2 * (1 + m[i] / lanes[i, j]) * a[j]**2 / 2, j) + m[i]"
g = 'i != "town 0"'
"""


def links_file(count: int, hubs: bool) -> str:
    """Four links for each town. With hubs, a few towns have thousands."""
    rng, towns = np.random.default_rng(0), count // 4
    sources = (towns * rng.random(2 * count) ** (6 if hubs else 1)).astype(int)
    targets = (sources + rng.integers(1, towns, len(sources))) % towns
    pairs = rng.permutation(np.unique(np.column_stack([sources, targets]), axis=0))[:count]
    rows = (f"town {a},town {b},{rng.uniform(1, 9):.2f},{rng.integers(1, 4)}\n" for a, b in pairs)
    return "from,to,length,lanes\n" + "".join(rows)


def main() -> None:
    print_row("links", "hubs", "seconds", "GB", heading=True)
    for count, hubs in [(1000, False), (100_000, False), (100_000, True), (400_000, False)]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "roads.toml").write_text(PROBLEM)
            Path(folder, "links.csv").write_text(links_file(count, hubs))
            began = time.perf_counter()
            process = started(folder, "compile", "roads.toml", stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = "failed" if status else f"{time.perf_counter() - began:.1f}"
        print_row(f"{count:,}", "yes" if hubs else "no", seconds, f"{usage.ru_maxrss / 1e6:.2f}")


if __name__ == "__main__":
    main()
