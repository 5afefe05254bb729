"""Training within constraints, and what is then asked of the run."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import mfcp_compiler as mfcp
from mfcp_compiler.cli import app
from mfcp_compiler.dgm import Settings, fit, value_function
from mfcp_compiler.equations.embedding import Embedding, embedding_of
from mfcp_compiler.equations.excess import Probes, lags, lasting_targets
from mfcp_compiler.equations.extent import Extent
from mfcp_compiler.equations.safeguard import Safeguard
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.verify.aiming import Aiming

QUEUE = {
    "states": ["W"],
    "T": 2,
    "initial": [50],
    "controls": {"u": [0, 60]},
    "rates": {"-> W": "u"},
    "f": {"total": "(u - 40)**2"},
    "constraints": {"room": "m[W] <= 100", "fuel": "integral(u) <= 40"},
}
"""The best inflow is steady: 40, or what the room or the fuel allows."""


def true_value(t, w, fuel):
    return (2 - t) * (40 - min(40, min(100 - w, fuel) / (2 - t))) ** 2


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("queue") / "run"
    mfcp.train(mfcp.compile(mfcp.Problem(**QUEUE)), steps=1000, out=path)
    return path


def asked(*words, status=0):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


@pytest.mark.slow
def test_a_run_within_constraints_answers_from_any_start_and_any_budget_left(run, tmp_path):
    solution = mfcp.load_run(run)
    assert solution.verdict.violation < 1e-6 and solution.verdict.value_error < 0.05
    assert "25 to 135 in W" in solution.region.describe()["summary"]
    values = solution.value([0, 1, 0], [[50], [85], [120]], left={"fuel": [20, 40, 40]})
    assert values[:2] == pytest.approx([true_value(0, 50, 20), true_value(1, 85, 40)], rel=0.02)
    assert np.isnan(values[2])
    with pytest.raises(mfcp.Infeasible, match="no flow keeps the constraint 'room'"):
        solution.value(0, [120])
    for m, left, cause in (([150], 40, "25 to 135 in W"), ([50], 41, "left of 'fuel'")):
        with pytest.raises(mfcp.ProblemError, match=cause):
            solution.value(0, m, left={"fuel": left})

    flow = mfcp.simulate(solution, left="fuel=20")
    assert flow.cost == pytest.approx(true_value(0, 50, 20), rel=0.02)
    assert flow.left.min() > -1e-8 and flow.laws[-1, 0] + flow.left[-1, 0] == pytest.approx(70)
    assert mfcp.simulate(solution, initial=[120]).constraints["room"]["violation"] > 0.199

    points = tmp_path / "points.csv"
    points.write_text("t,W,left[fuel]\n0,50,20\n0,120,40\n")
    polished = asked("eval", run, "--points", points, "--polish", status=1)["value"]
    assert polished == [pytest.approx(true_value(0, 50, 20), rel=1e-6), None]


@pytest.mark.slow
def test_a_feedback_is_aimed_at_a_final_target_and_tells_what_it_pays():
    """To leave a in A from a0 in the time s costs 2 (sqrt(a0) - sqrt(a))^2 / s, before the fee."""
    keys = {"states": ["A", "B"], "T": 1, "controls": {"u": [0, 10]}, "initial": [1, 0]}
    rules = {"rates": {"A -> B": "u"}, "constraints": {"done": "final(m[B]) >= 0.91"}}
    model = mfcp.compile(mfcp.Problem(**keys, **rules, f={"A": "u**2 / 2"}, g={"all": 1}))
    embedding = embedding_of(model)
    checkpoint = fit(embedding.closed, Settings(steps=400, optimiser="soap"))
    solution = mfcp.Solution(model, checkpoint, embedding=embedding)
    values = solution.value([0, 0.5, 0.5, 0.95], [[1, 0], [0.49, 0.51], [0.05, 0.95], [1, 0]])
    excess = values[:3] - [1.98, 1.64, 1]
    assert excess.min() > -1e-6 and excess.max() < 5e-3 and np.isnan(values[3])
    flow = mfcp.simulate(solution)
    assert 0.91 <= flow.laws[-1, 1] < 0.9101 and flow.terms["terminal"] == pytest.approx(1)
    assert solution.listed_controls(0, [1, 0]) == pytest.approx(flow.controls[0], rel=1e-3)
    assert flow.controls[0] == pytest.approx([1.4], rel=0.1)


@pytest.mark.parametrize(
    ("misses", "signed", "aimed"),
    [
        (lambda y: 0.5 - y**2, [False], [0.5**0.5]),
        (lambda y: -0.1 - y, [False], [0]),
        (lambda y: 2 - y, [False], [1]),
        (lambda y: np.minimum(0.1, 4 * (0.9 - y)), [False], [0.9]),
        (lambda y: np.where(y < 0.6, 0.2, -0.2), [False], [0.6]),
        (lambda y: [[1, 0.95], [0.95, 1]] @ ([0.2, 0.7] - y), [True, True], [0.2, 0.7]),
        (lambda y: [[1, 0.5], [0.5, 1]] @ ([-0.2, 0.7] - y), [False, True], [0, 0.6]),
    ],
    ids=["smooth", "slack", "out of reach", "plateau", "jump", "coupled", "one slack"],
)
def test_aiming_finds_the_least_prices_that_meet_the_targets(misses, signed, aimed):
    aiming = Aiming(lambda y: (SimpleNamespace(cost=0, dials=y), misses(y)), np.array(signed))
    best = aiming.flows(np.full(len(signed), 0.3))[0]
    assert best.dials == pytest.approx(aimed, abs=3e-4)
    assert misses(best.dials).max() <= 1e-5 or aimed == [1]


def test_only_a_target_that_cannot_be_won_back_bounds_the_starts():
    rates = {"S -> I": "u", "I -> S": 1, "I -> D": 0.1}
    bounds = {"ill": "final(m[I]) <= 0.5", "toll": "final(m[D]) <= 0.1"}
    keys = {"states": ["S", "I", "D"], "T": 1, "controls": {"u": [0, 1]}, "f": {"S": "-u"}}
    model = mfcp.compile(mfcp.Problem(**keys, rates=rates, constraints=bounds, initial=[1, 0, 0]))
    assert lasting_targets(model, Probes.of(model)) == [1]


def test_an_embedded_problem_has_the_flow_and_the_costs_of_its_own():
    model = mfcp.compile(mfcp.load("dengue"))
    extent = Extent([11700, 0], [11700, 1e4], [11700, 2e4], 1.0, 1.0)
    embedding, rng = Embedding(model, extent), np.random.default_rng(0)
    m, u, p = model.initial * 1.0, rng.uniform(0, 0.75, 4), rng.normal(size=7)
    x, d = embedding.embedded(m), model.size
    own, closed = model.field(0.0, m, u), embedding.closed.field(0.0, x, u)
    assert x.sum() == pytest.approx(1)
    assert np.asarray(closed.drift[:d]) * embedding.units == pytest.approx(np.asarray(own.drift))
    assert float(closed.cost) == pytest.approx(float(own.cost))
    best = embedding.closed.optimal_control(0, x, np.append(p / 300 * embedding.units, 0))
    assert np.asarray(best) == pytest.approx(np.asarray(model.optimal_control(0, m, p / 300)))


def test_a_cap_that_controls_reach_only_through_another_state_is_kept():
    keys = {"states": ["A", "B", "C"], "T": 6, "controls": {"u": [0, 1]}, "f": {"all": "1 - u"}}
    rates = {"A -> B": "u / 4", "B -> C": 4, "C -> A": 1}
    model = mfcp.compile(mfcp.Problem(**keys, rates=rates, constraints={"c": "m[C] <= 0.1"}))
    guard = Safeguard(model, Extent([1], [1], [1], 4.0, 1.0, [1.0], lags(model, Probes.of(model))))
    assert guard.extent.lags == [1]
    flow = follow(model, lambda t, m: guard.kept(t, m, m[:0], 0 * m, m[:0]), 0, model.initial)
    assert flow.laws[:, 2].max() == pytest.approx(0.1, rel=1e-6)


@pytest.mark.slow
def test_with_no_horizon_the_value_is_the_same_at_every_time():
    """With V = v m[A]: v = 1 - v**2 / 4."""
    keys = {"states": ["A", "B"], "controls": {"u": [0, 3]}, "rates": {"A -> B": "u"}}
    model = mfcp.compile(mfcp.Problem(**keys, T=np.inf, discount=1, f={"A": "1 + u**2"}))
    phi = value_function(model, fit(model, Settings(steps=300, optimiser="soap")))
    now, later = jax.vmap(phi.value, (0, None))(np.array([0.0, 50]), np.array([0.7, 0.3])).tolist()
    assert now == later == pytest.approx(0.7 * (8**0.5 - 2), rel=3e-3)
