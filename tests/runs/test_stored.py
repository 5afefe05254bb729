"""Runs that released versions wrote: each opens with its numbers, and trains on."""

import json
import shutil
from pathlib import Path

import hand_models
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.runs.folder import FORMAT
from mfcp_compiler.verify import measurement
from mfcp_compiler.verify.verdict import Verdict

FOLDERS = sorted((Path(__file__).parent / "stored").iterdir())
RESUMED = [
    x for x in FOLDERS if f"_{FORMAT}_" not in x.name or x.name.endswith(("series", "unfinished"))
]
"""Every run that needs a migration, and two that do not."""
each_run = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def opened(folder):
    hand_written = folder.name.endswith("hand_written")
    return mfcp.load_run(folder, hand_models.vaccination() if hand_written else None)


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_as_written(solution, numbers):
    t, m = numbers["t"], numbers["m"]
    np.testing.assert_allclose(solution.value(t, m), numbers["value"], rtol=1e-9, atol=1e-12)
    name, feedback = ("rates", solution.rates)
    if name not in numbers:
        name, feedback = "controls", solution.listed_controls
    np.testing.assert_allclose(feedback(t, m), numbers[name], atol=1e-9)


@each_run
def test_a_stored_run_gives_the_numbers_it_gave_when_written(folder, tmp_path):
    solution = opened(folder)
    assert_as_written(solution, expected(folder))
    assert (solution.verdict is None) == folder.name.endswith("unfinished")
    solution.save(tmp_path / "copy")
    assert_as_written(mfcp.load_run(tmp_path / "copy", solution.model), expected(folder))


@pytest.mark.parametrize("folder", RESUMED, ids=lambda folder: folder.name)
@pytest.mark.slow
def test_a_stored_run_trains_on_from_its_weights(folder, tmp_path, monkeypatch):
    unmeasured = Verdict(None, None, None, None, False, 1e-2, 0, 0, "samples")
    monkeypatch.setattr(measurement, "verify", lambda *_, **__: unmeasured)
    before, numbers = opened(folder), expected(folder)
    run = shutil.copytree(folder, tmp_path / "run")
    more = 16 if before.checkpoint.finished else None
    after = mfcp.train(before.model, steps=more, out=run, resume=True)
    assert after.checkpoint.steps == (before.checkpoint.steps + more if more else 200)
    assert after.checkpoint.history["step"][0] == before.checkpoint.history["step"][0]
    moved = after.value(numbers["t"], numbers["m"]) - numbers["value"]
    assert np.abs(moved).max() < 0.2 * np.abs(numbers["value"]).max()
