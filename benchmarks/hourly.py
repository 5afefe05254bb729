"""Default training with 24 values in a series, and with 8,760. Prints a Markdown table."""

import json
import tempfile
from pathlib import Path

import numpy as np
from whole_run import COLUMNS, print_row, train

import mfcp_compiler as mfcp

EPIDEMIC = """
states = ["S", "I", "R"]
T = 365
controls = { u = [0, 0.7] }
rates = { "S -> I" = "0.25 * contact * (1 - u) * m[I]", "I -> R" = 0.12, "R -> S" = 0.01 }
f = { I = 1, all = "0.2 * contact * u**2" }
initial = { S = 0.99, I = 0.01 }
[parameters.contact]
interp = "linear"
"""


def problem_file(values: int) -> str:
    """Contacts follow the season and the hour, with noise."""
    t, noise = np.arange(values) * 365 / values, np.random.default_rng(1).normal(0, 0.15, values)
    contact = 1 + 0.6 * np.sin(2 * np.pi * t) + 0.3 * np.cos(2 * np.pi * t / 365) + noise
    columns = {"t": t, "values": contact.clip(0.05)}
    return EPIDEMIC + "".join(f"{k} = {json.dumps(x.tolist())}\n" for k, x in columns.items())


def main() -> None:
    print_row("values", *COLUMNS, heading=True)
    for values in (24, 8760):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "epidemic.toml"
            path.write_text(problem_file(values))
            run = train(str(path))
        model = run.solution.model
        true = np.array([mfcp.plan(model).cost])
        print_row(values, *run.figures(np.zeros(1), model.initial[None], true)[1])


if __name__ == "__main__":
    main()
