"""One run for a range of parameters, and its feedback in a world that differs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import mfcp_compiler as mfcp
from mfcp_compiler.cli import app
from mfcp_compiler.codegen.compiled_variation import variation
from mfcp_compiler.compiler import for_ranges
from mfcp_compiler.equations.embedding import Embedding
from mfcp_compiler.runs.varying import varied_of
from mfcp_compiler.studies.truth import _world

KEYS = {
    "states": ["Well", "Ill"],
    "T": 2,
    "controls": {"u": [0, "most"]},
    "rates": {"Well -> Ill": "beta * m[Ill]", "Ill -> Well": "u"},
    "f": {"Ill": "2 + u**2"},
    "initial": [0.6, 0.4],
    "parameters": {"beta": 1.5, "share": 0.5, "most": "2 * share"},
}
RANGES = {"beta": [1.0, 2.0], "share": [0.3, 0.6]}


@pytest.fixture(scope="module")
def model():
    return mfcp.compile(mfcp.Problem(**KEYS))


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied") / "run"
    mfcp.train(model, vary=RANGES, steps=1500, width=16, optimiser="soap", out=folder)
    return folder


@pytest.fixture(scope="module")
def solution(run):
    return mfcp.load_run(run)


def planned(model, beta, share, **options):
    return mfcp.plan(variation(model, tuple(RANGES)).at(np.array([beta, share])), **options)


@pytest.mark.slow
def test_one_run_answers_for_the_whole_range(model, solution):
    assert solution.verdict.accepted and solution.ranges == RANGES
    assert solution.verdict.worst_point["parameters"].keys() == RANGES.keys()
    betas, shares = [1.0, 2.0, 1.3], [0.3, 0.3, 0.55]
    true = [planned(model, *x).cost for x in zip(betas, shares, strict=True)]
    assert np.ptp(true) > 0.3 * min(true)
    found = solution.value(0, model.initial, beta=betas, share=shares)
    np.testing.assert_allclose(found, true, rtol=5e-3)
    own = solution.at(beta=2.0, share=0.3)
    assert own.value(0, model.initial) == pytest.approx(found[1], rel=1e-5)
    assert own.controls(0, model.initial)["u"] == pytest.approx(0.6)
    assert mfcp.simulate(solution, beta=2.0, share=0.3).cost == pytest.approx(true[1], rel=1e-4)
    assert own.value(0, model.initial, polish=True) == pytest.approx(true[1], rel=3e-6)
    for misuse in (mfcp.train, lambda x: mfcp.plan(x, sensitivities=True)):
        with pytest.raises(mfcp.ProblemError, match="compile it with those values"):
            misuse(own.model)


@pytest.mark.slow
def test_the_slopes_in_the_parameters_are_those_of_plans(model, solution):
    best = mfcp.plan(model, sensitivities=True).sensitivities
    found = solution.sensitivities(0, model.initial)
    assert found == pytest.approx({name: best[name] for name in RANGES}, rel=0.05)


@pytest.mark.slow
def test_the_commands_take_parameters_and_refuse_those_out_of_range(run, solution, tmp_path):
    def command(line, status=0):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    (points := tmp_path / "points.csv").write_text("t,Well,Ill,beta\n0,0.5,0.5,1.2\n1,0.5,0.5,2\n")
    found = json.loads(command(f"eval {run} --points {points} --set share=0.4 --json").stdout)
    true = solution.value([0, 1], [0.5, 0.5], beta=[1.2, 2], share=0.4)
    np.testing.assert_allclose(found["value"], true)
    assert "outside the trained range, 1 to 2" in command(f"eval {run} --set beta=2.1", 2).stderr
    assert "does not vary 'T'" in command(f"simulate {run} --set T=1", 2).stderr


@pytest.mark.slow
def test_in_another_world_the_feedback_keeps_its_belief(model, solution):
    flow = mfcp.simulate(solution, truth={"beta": 4.0})
    assert flow.optimum.cost == pytest.approx(planned(model, 4.0, 0.5).cost, rel=1e-5)
    assert flow.optimum.cost < min(flow.cost, flow.fixed_plan.cost)
    world = variation(model, ("beta",)).at(np.array([4.0]))
    believed = mfcp.simulate(world, solution.network.control)
    assert flow.cost == pytest.approx(believed.cost, rel=1e-6)
    assert flow.fixed_plan.cost == pytest.approx(mfcp.simulate(world, mfcp.plan(model)).cost)


@pytest.mark.slow
def test_the_truth_passes_through_a_varied_parameter_that_is_derived_from_it(solution):
    keys = KEYS | {"parameters": KEYS["parameters"] | {"beta": "3 / gap", "gap": 2}}
    model = for_ranges(mfcp.compile(mfcp.Problem(**keys)), RANGES)
    embedding = Embedding(model, solution.embedding.extent, varied_of(model, RANGES))
    other = replace(solution, model=model, embedding=embedding)
    assert _world(other, {"gap": 1}).parameters["beta"] == 3
    with pytest.raises(mfcp.ProblemError, match="Give the truth of beta"):
        mfcp.simulate(other, truth={"gap": 1}, beta=1.2)


@pytest.mark.slow
def test_a_replayed_plan_pays_what_it_said_and_keeps_its_budget():
    model = mfcp.compile(mfcp.Problem(**KEYS, constraints={"doses": "integral(u) <= 0.5"}))
    flow = mfcp.simulate(model, best := mfcp.plan(model, 0.5, [0.2, 0.8], left={"doses": 0.3}))
    assert flow.cost == pytest.approx(best.paid, rel=1e-7)
    assert flow.left[[0, -1], 0] == pytest.approx([0.3, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ({"beta": [2, 1]}, "reversed"),
        ("beta=1:1", "empty"),
        ("beta=1:2:5", "two ends"),
        ({"beta": [-1, 1]}, "turns negative"),
        ({"share": [-1, 1]}, "at share = -1, no value of u"),
        ({"share": [0.3, 1], "most": [1, 2]}, "most is derived from share"),
        ({"T": [1, 2]}, "Use `sweep`"),
        ({"gamma": [1, 2]}, "no parameter 'gamma'"),
        ({str(k): [0, 1] for k in range(11)}, "at most 10"),
    ],
)
def test_a_range_that_cannot_be_trained_gets_one_message(model, vary, cause):
    with pytest.raises(mfcp.ProblemError, match=cause):
        mfcp.train(model, vary=vary)
