"""The train command in a process of its own, stopped as a user or a scheduler stops it."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mfcp_compiler as mfcp
from mfcp_compiler.cli import app

TRAIN = shlex.split("train poster --steps 96 --batch 32 --width 4 --no-figures --json")
SIGNALLED = """
import itertools, os, sys
from mfcp_compiler.cli import main
from mfcp_compiler.dgm import loop as training
from mfcp_compiler.runs import folder

how, replace, checkpoints = int(sys.argv.pop()), folder._replace, itertools.count(1)

def signalled(path, data):
    if path.name == folder.MANIFEST and next(checkpoints) == 3:
        os.kill(os.getpid(), how)
    replace(path, data)

folder._replace, training.CHECKPOINT_SECONDS = signalled, 0
main()
"""


def stop(words, how):
    """Run a command that gets a signal halfway through writing its third checkpoint."""
    command = [sys.executable, "-c", SIGNALLED, *words, str(how.value)]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr, result.returncode


def finish(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    return json.loads(result.stdout)


def weights(run):
    return {k: x.tolist() for k, x in mfcp.load_run(run).checkpoint.group("weights").items()}


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.slow
def test_a_run_that_is_interrupted_then_killed_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said, status = stop(TRAIN, signal.SIGINT)
    assert status == 130
    assert "Traceback" not in said
    advice = shlex.split(said.splitlines()[-1])[1:]
    interrupted = mfcp.load_run("runs/poster").checkpoint.steps

    assert stop(advice, signal.SIGKILL)[1] == -signal.SIGKILL
    assert 0 < interrupted < mfcp.load_run("runs/poster").checkpoint.steps

    resumed, unbroken = finish([*TRAIN, "--resume"]), finish(TRAIN)
    assert (Path(resumed["path"]).name, Path(unbroken["path"]).name) == ("poster", "poster-2")
    assert weights("runs/poster") == weights("runs/poster-2")
    for key in ("steps", "loss", "value_error", "accepted"):
        assert resumed[key] == unbroken[key]
