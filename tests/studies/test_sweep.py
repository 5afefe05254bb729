"""Sweeps against separate plans, and their files."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import mfcp_compiler as mfcp
from mfcp_compiler.cli import app
from mfcp_compiler.codegen.compiled_variation import variation

BASINS = """
states = ["Well", "Ill"]
T = 25
controls = { treat = [0, 1.5] }
rates = { "Well -> Ill" = "0.002 + beta * m[Ill]", "Ill -> Well" = "0.1 + treat" }
f = { Ill = "1 + price * treat**2" }
initial = [0.3, 0.7]
parameters = { beta = 1.5, price = 2 }
"""


@pytest.fixture(scope="module")
def model():
    return mfcp.compile(mfcp.Problem.from_toml(BASINS))


def separately(model, names, rows):
    return [mfcp.plan(variation(model, names).at(np.array(row, float))).cost for row in rows]


@pytest.mark.slow
def test_a_sweep_does_not_follow_a_poor_branch_past_a_tipping_point(model):
    betas = np.linspace(0.6, 2.6, 41)
    true = separately(model, ("beta",), betas[:, None])
    for order in (1, -1):
        found = mfcp.sweep(model, {"beta": betas[::order]})
        np.testing.assert_allclose(found.costs[::order], true, rtol=1e-5)
    models = variation(model, ("beta",))
    assert any(mfcp.plan(models.at(np.array([x]))).other_costs for x in betas[::4])


@pytest.mark.slow
def test_a_grid_and_a_frame_of_its_rows_agree(model):
    grid = mfcp.sweep(model, {"beta": [0.5, 0.8], "price": "1:3:3"})
    frame = grid.to_frame()
    assert frame["price"].tolist() == [1, 2, 3] * 2 and grid.costs.shape == (2, 3)
    rows = mfcp.sweep(model, scenarios=pd.DataFrame(frame[["beta", "price"]]))
    np.testing.assert_allclose(rows.costs, grid.costs.ravel(), rtol=1e-5)
    np.testing.assert_allclose(frame.filter(like="cost[").sum(axis=1), frame["cost"])


@pytest.mark.slow
def test_ctrl_c_keeps_the_rows_that_are_done(model):
    def press(sweep, row):
        if len(sweep.rows) == 7:
            raise KeyboardInterrupt

    found = mfcp.sweep(model, "beta=0.5:1:1000", on_row=press)
    assert found.interrupted and 7 <= len(found.table) < 1000
    assert np.isfinite(found.costs).sum() == len(found.table)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.toml").write_text(BASINS)

    def run(line, status=0):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def test_a_row_that_fails_is_marked_and_the_rest_go_on(command, model):
    Path("s.csv").write_text("My runs\nScenario;Beta;T\n=low;0,5;25\n\nodd;0,5;-1\nhigh;0,9;10\n")
    result = command("sweep p.toml --scenarios s.csv --csv out.csv --plot out.png --json", 1)
    table = json.loads(result.stdout)["table"]
    true = separately(model, ("beta", "T"), [[0.5, 25], [0.9, 10]])
    assert [row["cost"] for row in table] == pytest.approx([true[0], None, true[1]])
    assert "T must be positive" in table[1]["reason"]
    written = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["Scenario"] for row in written] == ["'=low", "odd", "high"]
    assert [row["status"] for row in written] == ["settled", "failed", "settled"]
    assert Path("out.png").stat().st_size


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--vary bta=1:2:3", "Did you mean 'beta'"),
        ("--vary beta=2:1:3", "reversed"),
        ("--vary beta=1:1:3", "empty"),
        ("--vary beta=1:2", "count"),
        ("--vary beta=1:2:400 --vary price=1:2:400", "160,000 rows"),
        ("--vary beta=1:2:1e12", "limit is 100,000"),
        ("--vary beta=-1:2:4", "Well -> Ill turns negative"),
        ("--vary states=2,3", "fixes the structure"),
        ("", "give either"),
    ],
)
def test_a_bad_sweep_gets_one_message(command, options, cause):
    assert cause in command(f"sweep p.toml {options}", 2).stderr
