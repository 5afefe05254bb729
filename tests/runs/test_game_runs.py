"""Runs of the master equation, through Python and the commands."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hand_models import REFERENCES
from typer.testing import CliRunner

import mfcp_compiler as mfcp
from mfcp_compiler.cli import app

TABLE = REFERENCES / "crowd_game_2.csv"
STORED = Path(__file__).parent / "stored" / "format_3_game"


def command(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status < 2 else result.stderr


@pytest.mark.slow
def test_training_reaches_the_table():
    solution = mfcp.train(mfcp.compile(mfcp.load("crowd_game")), game=True, steps=300, width=12)
    true, told = mfcp.verify(solution, TABLE), solution.verdict
    assert (solution.kind, told.accepted, told.several) == ("game", True, 0)
    assert true.value_error < 5e-4
    assert 1 / 3 < told.value_error / true.value_error < 3
    assert 0 < told.exploitability < 1e-6


@pytest.mark.slow
def test_the_verdict_rejects_a_wrong_u():
    solution = mfcp.load_run(STORED)
    arrays = solution.checkpoint.arrays
    wrong = replace(
        solution.checkpoint, arrays=arrays | {"weights.out": 0.3 * arrays["weights.out"]}
    )
    solution = replace(solution, checkpoint=wrong)
    verdict, true = mfcp.verify(solution, seconds=0), mfcp.verify(solution, TABLE)
    assert 0.5 < verdict.value_error / true.value_error < 2
    assert not verdict.accepted


@pytest.mark.slow
def test_eval_gives_u_by_state():
    point = json.loads(command("eval", STORED, "--m", "0.9,0.1", "--json"))
    assert point["values"] == pytest.approx([0.29885268, 0.20101556], rel=5e-3)
    assert point["value"] == pytest.approx(np.dot(point["values"], [0.9, 0.1]))
    row = next(csv.DictReader(io.StringIO(command("eval", STORED, "--points", TABLE))))
    assert [float(row[f"U[{k}]"]) for k in "01"] == pytest.approx(point["values"])
    exact = json.loads(command("eval", STORED, "--m", "0.9,0.1", "--polish", "--json"))
    assert exact["values"] == pytest.approx([0.29885268, 0.20101556], abs=1e-7)


def test_simulations_pay_the_equilibriums_cost():
    solution = mfcp.load_run(STORED)
    assert mfcp.simulate(solution).cost == pytest.approx(0.28906897, rel=1e-3)
    crowd = mfcp.simulate(solution, agents=200, replicas=50)
    assert crowd.cost == pytest.approx(0.28906897, abs=0.002 + 4 * crowd.standard_error)


@pytest.mark.slow
def test_the_report_says_that_it_is_of_a_game(tmp_path):
    page = mfcp.report(mfcp.load_run(STORED), tmp_path).read_text()
    assert all(x in page for x in ("A game of selfish agents", "Exploitability", "Master equation"))
    assert (tmp_path / "anarchy.png").exists()


def test_a_planners_run_is_not_resumed_as_a_game(tmp_path):
    mfcp.load_run(STORED.with_name("format_3_poster")).save(tmp_path / "run")
    said = command("train", "poster", "--game", "--out", tmp_path / "run", "--resume", status=2)
    assert "not trained with game" in said


@pytest.mark.slow
def test_the_commands_of_a_game(tmp_path):
    assert "Master equation" in command("compile", "crowd_game", "--game")
    assert json.loads(command("check", "crowd_game", "--game", "--examples", 3, "--json"))[
        "monotone"
    ]
    files = "--csv", tmp_path / "a.csv", "--plot", tmp_path / "a.png"
    found = json.loads(command("equilibrium", "crowd_game", "--tolls", *files, "--json"))
    assert found["equilibria"][0]["cost"] == found["cost"] == pytest.approx(0.28906897, rel=1e-6)
    assert found["price_of_anarchy"] == pytest.approx(found["cost"] / found["optimal_cost"])
    assert {"U[0]", "toll[1]", "terminal toll[0]"} <= set(
        files[1].read_text().split("\n")[0].split(",")
    )
    again = command("equilibrium", "crowd_game", "--guess", files[1])
    assert "Price of anarchy: 1.00" in again
    swept = command(
        "sweep", "crowd_game", "--game", "--vary", "T=0.5,1", "--plot", tmp_path / "b.png"
    )
    assert "price_of_anarchy" in swept
    assert "No equilibrium was proved" in command(
        "equilibrium", "crowd_game", "--seconds", 1e-6, status=1
    )


@pytest.mark.slow
def test_a_varied_game_with_an_open_population():
    keys = {"states": ["inside", "waiting"], "T": 1, "controls": {"u": [0, 5]}, "initial": [2, 1]}
    keys |= {
        "rates": {"-> waiting": 2, "waiting -> inside": 1, "inside ->": "u"},
        "parameters": {"c": 1},
    }
    keys["f"] = {"inside": "u**2 / 2 + c * m[inside]", "waiting": 0.5}
    solution = mfcp.train(
        mfcp.compile(mfcp.Problem(**keys)),
        game=True,
        vary={"c": [0.5, 1.5]},
        steps=400,
        width=16,
        optimiser="soap",
    )
    true = mfcp.equilibrium(mfcp.compile(mfcp.Problem(**keys | {"parameters": {"c": 1.4}})))
    assert solution.verdict.accepted
    assert solution.values(0, [2, 1], c=1.4) == pytest.approx(true.values, rel=1e-2)


@pytest.mark.slow
def test_the_verdict_tells_of_several_equilibria():
    model = mfcp.compile(mfcp.load("two_opinions", g="-x[i] * Sum(x[k] * m[k], k)"))
    verdict = mfcp.train(model, game=True, steps=800, width=16, optimiser="soap").verdict
    assert verdict.several
    assert "several equilibria" in str(verdict)
    assert verdict.initial_error < 0.02
