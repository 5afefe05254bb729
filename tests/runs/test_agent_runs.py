"""Runs of N agents, against the exact lattice."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import mfcp_compiler as mfcp
from mfcp_compiler.agents.optimum import values_at
from mfcp_compiler.cli import app
from mfcp_compiler.verify import agent_measurement, leaped_paths

STORED = Path(__file__).parent / "stored" / "format_3_agents"
"""Eight agents in three states of `poster`."""
COUNTS = np.array([[8, 0, 0], [3, 3, 2], [0, 1, 7]])


def command(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status < 2 else result.stderr


@pytest.fixture(scope="module")
def solution():
    return mfcp.load_run(STORED)


@pytest.fixture(scope="module")
def exact(solution):
    return values_at(solution.model, np.zeros(3), COUNTS, 1e-9)[0]


def spoiled(solution, factor):
    arrays = solution.checkpoint.arrays
    wrong = arrays | {"weights.out": factor * arrays["weights.out"]}
    return replace(solution, checkpoint=replace(solution.checkpoint, arrays=wrong))


@pytest.mark.slow
def test_training_closes_the_gap_to_the_mean_field():
    model = mfcp.compile(mfcp.load("two_opinions"))
    solution, true = mfcp.train(model, agents=20, steps=1500, width=16), mfcp.agents(model, [20])
    assert solution.value(0, [9, 11]) == pytest.approx(true.costs[0], abs=abs(true.gaps[0]) / 20)
    first = solution.verdict.at_initial
    assert (solution.kind, solution.verdict.source) == ("agents", "lattice")
    assert first["exact"] == pytest.approx(true.costs[0], rel=1e-5)
    assert first["mean_field"] == pytest.approx(true.mean_field[0], abs=abs(true.gaps[0]) / 20)


def test_eval_takes_counts_or_their_law(exact, tmp_path):
    counted = json.loads(command("eval", STORED, "--m", "3,3,2", "--json"))
    assert counted["value"] == pytest.approx(exact[1], rel=2e-3)
    assert json.loads(command("eval", STORED, "--m", "0.375,0.375,0.25", "--json")) == counted
    assert json.loads(command("eval", STORED, "--m", "0.4,0.4,0.2", "--round", "--json")) == counted
    (points := tmp_path / "points.csv").write_text("t,0,1,2\n0,8,0,0\n0,3,3,2\n0,0,0.125,0.875\n")
    rows = csv.DictReader(io.StringIO(command("eval", STORED, "--points", points)))
    assert [float(row["value"]) for row in rows] == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("eval", STORED, "--m", "0.4,0.4,0.2"), "no multiple of 1/8. Give counts, such as 3,3,2"),
        (("eval", STORED, "--m", "3,3,3"), "adds up to 9"),
        (("eval", STORED, "--polish"), "no polish"),
        (("eval", STORED.with_name("format_3_poster"), "--round"), "only a run of N agents"),
        (("simulate", STORED, "--agents", 9), "of 8 agents, not 9"),
        (("train", "poster", "--agents", 5, "--game"), "not a game of N players"),
        (("train", "poster", "--agents", 0), "agents must be"),
        (("train", "flatten", "--agents", 5), "cap on the state 'beds'"),
        (("train", "dengue", "--agents", 5), "open population"),
    ],
)
def test_a_refusal_names_its_cause(words, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert said in command(*words, status=2)


@pytest.mark.slow
def test_the_martingale_cuts_the_variance_with_no_bias(solution, exact):
    run = mfcp.simulate(solution, replicas=200)
    assert run.agents == 8
    assert run.costs.var() > 100 * run.estimates.var()
    assert run.cost == pytest.approx(exact[0], abs=4 * run.standard_error + 1e-5 * exact[0])
    assert sum(run.terms.values()) == pytest.approx(run.cost)


@pytest.mark.slow
def test_leaps_agree_with_exact_paths(solution, exact, monkeypatch):
    true = mfcp.simulate(solution, replicas=400)
    monkeypatch.setattr(leaped_paths, "_MOST_EXACT", 0)
    shares = []
    run = mfcp.simulate(solution, replicas=401, on_progress=shares.append)
    assert 0 < shares[0] < shares[-1] == 1
    assert (true.exact, run.exact, run.replicas) == (True, False, 401)
    assert run.cost == pytest.approx(exact[0], abs=4 * run.standard_error + 1e-5 * exact[0])
    assert run.terms == pytest.approx(true.terms, abs=5 * true.plain_standard_error)
    assert run.paths.mean(axis=0) == pytest.approx(true.paths.mean(axis=0), abs=0.04)


@pytest.mark.slow
def test_a_wrong_v_adds_noise_and_no_bias(solution, exact):
    """The feedback is the right one, and only the martingale is of the wrong V."""
    wrong = spoiled(solution, 0)
    run = mfcp.simulate(wrong, solution.network.control, replicas=400)
    assert run.cost == pytest.approx(exact[0], abs=4 * run.standard_error)
    assert abs(wrong.value(0, COUNTS[0]) - exact[0]) > 12 * run.standard_error


@pytest.mark.parametrize("source", ["lattice", "simulation"])
def test_the_verdict_tells_the_error_of_a_wrong_v(solution, exact, source, monkeypatch):
    if source == "simulation":
        monkeypatch.setattr(agent_measurement, "_CHEAP", 0)
    wrong = spoiled(solution, 0)
    verdict = mfcp.verify(wrong, seconds=0)
    first, error = verdict.at_initial, abs(wrong.value(0, COUNTS[0]) / exact[0] - 1)
    assert (verdict.source, verdict.accepted) == (source, False)
    assert verdict.initial_error == pytest.approx(error, rel=0.3)
    assert first["lower_bound"] < exact[0] < first["upper_bound"] + 3 * first["standard_error"]


@pytest.mark.slow
def test_the_verdict_sees_what_a_switching_feedback_loses():
    """Its residual is largest at the switch, and its mean field's feedback chatters."""
    model = mfcp.compile(
        mfcp.Problem(
            states=["idle", "busy"],
            T=4,
            controls={"u": [0, 3]},
            rates={"idle -> busy": "u", "busy -> idle": 1},
            f={"idle": "0.3 * u + 2", "busy": "2 * m[busy]"},
        )
    )
    solution = mfcp.train(model, agents=15, steps=400, width=8)
    first, run = mfcp.verify(solution).at_initial, mfcp.simulate(solution, replicas=1000)
    errors = np.hypot(run.standard_error, first["standard_error"])
    allowed = 4 * errors + abs(run.cost - first["value"]) / 5
    assert first["upper_bound"] == pytest.approx(run.cost, abs=allowed)
    assert first["mean_field"] == pytest.approx(mfcp.plan(model).cost, rel=3e-5)


@pytest.mark.slow
def test_the_report_sets_the_agents_beside_the_mean_field(solution, tmp_path):
    page, first = mfcp.report(solution, tmp_path).read_text(), solution.verdict.at_initial
    assert all(f"{first[x]:.6g}" in page for x in ("value", "mean_field", "mean_field_cost"))
    assert "not that of 8 agents" in page


@pytest.mark.slow
def test_a_run_resumes_with_its_own_number_of_agents(solution, tmp_path):
    solution.save(run := tmp_path / "run")
    with pytest.raises(mfcp.ProblemError, match="agents"):
        mfcp.train(solution.model, agents=9, out=run, resume=True)
    further = mfcp.train(solution.model, steps=16, out=run, resume=True)
    assert (further.agents, further.checkpoint.steps) == (8, solution.checkpoint.steps + 16)
