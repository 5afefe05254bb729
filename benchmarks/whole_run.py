"""`mfcp train` as a user runs it, from an empty cache: its result, its seconds and its memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mfcp_compiler as mfcp
from mfcp_compiler.runs.solution import Solution
from mfcp_compiler.verify.measurement import verify_against

COLUMNS = (
    "steps", "training, s", "in all, s", "GB", "value error", "at `initial`", "regret", "told"
)  # fmt: skip


class WholeRun(NamedTuple):
    solution: Solution
    seconds: float
    gigabytes: float

    def figures(self, t: np.ndarray, m: np.ndarray, values: np.ndarray) -> tuple[float, list[str]]:
        """The value error against true values, and the cells of `COLUMNS`."""
        solution, told = self.solution, self.solution.verdict
        true = verify_against(solution.model, solution.network, t, m, values)
        starts = t[0] == 0 and np.allclose(m[0], solution.model.initial)
        first = f"{abs(solution.network.value(t[0], m[0]) / values[0] - 1):.1e}" if starts else ""
        return true.value_error, [
            str(solution.checkpoint.steps),
            f"{solution.checkpoint.seconds:.0f}",
            f"{self.seconds:.0f}",
            f"{self.gigabytes:.1f}",
            f"{true.value_error:.1e}",
            first,
            f"{true.regret:.1e}",
            f"{told.value_error:.1e}" + ", not accepted" * (not told.accepted),
        ]


def started(folder: str, *words: str, **streams: int) -> subprocess.Popen:
    """A command whose compilation cache is in `folder`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    command = [sys.executable, "-m", "mfcp_compiler", *words]
    return subprocess.Popen(
        command, cwd=folder, env=environment | {"XDG_CACHE_HOME": folder}, text=True, **streams
    )


def train(source: str, *options: str) -> WholeRun:
    with tempfile.TemporaryDirectory() as folder:
        run, began = str(Path(folder) / "run"), time.perf_counter()
        process = started(
            folder, "train", source, "--out", run, *options, stdout=subprocess.DEVNULL
        )
        memory = os.wait4(process.pid, 0)[2].ru_maxrss
        seconds = time.perf_counter() - began
        return WholeRun(mfcp.load_run(run), seconds, memory / 1e6)


def print_row(*cells: object, heading: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print("| --- " * len(cells) + "|")
