"""Write the runs that pin the current format: python tests/runs/make_fixture.py [KIND ...]

A change that stops a released fixture from opening needs a new format version and new fixtures.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.runs.folder import FORMAT, LOCK

sys.path.append(str(Path(__file__).parents[1]))
import hand_models

STORED = Path(__file__).parent / "stored"
SMALL = {"steps": 200, "width": 4}
CROWD = {"T": 1, "M": 5, "f": "Sum(a[j]**2 / 2, j) + 2 * m[i]", "g": "m[i]"}


def compiled(name=None, **keys):
    return lambda: mfcp.compile(mfcp.load(name, **keys) if name else mfcp.Problem(**keys))


def interrupt(progress):
    if progress.step >= 64:
        os.kill(os.getpid(), signal.SIGINT)


SERIES = compiled(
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
LINE = CROWD | {"f": "Sum(a[j]**2 / 2, j) + m[i] * (2 + sin(i + 5 * t))", "discount": 0.5}
KINDS = {
    "series": (SERIES, SMALL),
    "classes": (compiled("weighted", states=42), SMALL),
    "jumps": (compiled("thermostats"), SMALL),
    "components": (compiled("age_groups"), SMALL),
    "domain": (compiled("bike_sharing", capacity=4, s=3, initial={"Q[3]": 1}), SMALL),
    "line": (compiled(states=34, edges="Abs(i - j) == 1", **LINE), SMALL),
    "hand_written": (hand_models.vaccination, SMALL),
    "poster": (compiled("poster"), SMALL | {"method": "poster", "batch": 32}),
    "gated": (
        compiled("poster"),
        SMALL | {"method": "poster", "batch": 32, "network": "gated", "optimiser": "adam"},
    ),
    "varied": (compiled("contact_rate"), SMALL | {"vary": {"R_0": [1.5, 2.5], "r_I": [10, 50]}}),
    "game": (compiled("crowd_game"), SMALL | {"game": True}),
    "agents": (compiled("poster", states=3), {"agents": 8, "steps": 600, "width": 8}),
    "open": (compiled("dengue"), SMALL),
    "unfinished": (SERIES, SMALL | {"batch": 32, "optimiser": "soap", "on_progress": interrupt}),
}


def write(kind):
    build, options = KINDS[kind]
    model, folder = build(), STORED / f"format_{FORMAT}_{kind}"
    with suppress(KeyboardInterrupt):
        mfcp.train(model, out=folder, overwrite=True, **options)
    (folder / LOCK).unlink(missing_ok=True)
    solution = mfcp.load_run(folder, model)
    t = model.horizon * np.array([0.0, 0.3, 0.9])
    m = np.vstack([model.initial, solution.region.starts.draw(np.random.default_rng(0), 2, "face")])
    m = solution.law_of(m, round=bool(solution.agents))
    results = {"t": t, "m": m, "value": solution.value(t, m)}
    results["controls"] = solution.listed_controls(t, m)
    expected = {name: np.asarray(result).tolist() for name, result in results.items()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    print(kind, solution)


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        write(kind)
