"""Write the runs that pin the current format: python tests/runs/make_fixture.py

A change that stops a released fixture from opening needs a new format version and new fixtures.
"""

import json
from pathlib import Path

import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.runs.folder import FORMAT, LOCK


def write(suffix, problem, t, m):
    solution = mfcp.train(mfcp.compile(problem), steps=200, width=4)
    folder = Path(__file__).parent / f"format_{FORMAT}{suffix}"
    solution.save(folder, overwrite=True)
    (folder / LOCK).unlink(missing_ok=True)
    results = {"t": t, "m": m, "value": solution.value(t, m), "rates": solution.rates(t, m)}
    expected = {name: np.asarray(result).tolist() for name, result in results.items()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    print(solution)


def main():
    problem = mfcp.Problem(
        states=["low", "high"],
        T=1,
        M=5,
        f="Sum(c[i, j] * a[j]**2 / 2, j) + price * m[i]",
        g="m[i]",
        parameters={
            "c": [[1, 2], [3, 1]],
            "price": {"t": [0, 0.5], "values": [1, 2], "interp": "step"},
        },
    )
    write("", problem, [0.0, 0.3, 0.9], [[0.9, 0.1], [0.5, 0.5], [0.0, 1.0]])
    write("_classes", mfcp.load("weighted", states=14), [0.2], [np.arange(14) / 91])


if __name__ == "__main__":
    main()
