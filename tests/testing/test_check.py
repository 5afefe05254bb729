import json
from dataclasses import replace
from functools import cache

import hand_models
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mfcp_compiler.compiler import compile
from mfcp_compiler.definition import Problem
from mfcp_compiler.testing import PROPERTIES, Subject, assert_holds, check, points

DOMINATES, BOUNDED, ATTAINED, CONVEX, SLOPE, RATES, AGREES, TERMINAL, FINITE, _ = PROPERTIES
C = jnp.array([[1.0, 2.0], [0.5, 1.0]])


@cache
def weighted():
    f = "Sum(c[i, j] * a[j]**2 / 2, j) + 2 * m[i]"
    return compile(Problem(states=2, T=1, M=3, f=f, g="m[i]", parameters={"c": C}))


def broken(maximiser):
    return Subject(replace(weighted(), maximiser=lambda t, m, z: maximiser(z) * (1 - jnp.eye(2))))


def failed(report):
    return {finding.name for finding in report.properties if not finding.passed}


def test_a_right_model_passes_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYPOTHESIS_STORAGE_DIRECTORY", raising=False)
    report = check(weighted(), examples=25)
    data = json.loads(json.dumps(report.to_json()))
    assert data["passed"] is True
    assert [x["name"] for x in data["properties"]] == [x.name for x in PROPERTIES[:-1]]
    assert all(finding.passed for finding in report.assumptions)
    assert not list(tmp_path.iterdir())


def test_the_maximiser_written_by_hand_passes():
    assert_holds(broken(lambda z: jnp.clip(-z / C, 0, 3)), DOMINATES, BOUNDED, CONVEX, examples=25)


@pytest.mark.parametrize(
    ("maximiser", "claim"),
    [
        pytest.param(lambda z: jnp.clip(z / C, 0, 3), DOMINATES, id="flipped sign"),
        pytest.param(lambda z: jnp.maximum(-z / C, 0), BOUNDED, id="missing clip"),
        pytest.param(lambda z: jnp.clip(-C * z, 0, 3), DOMINATES, id="times for divided by"),
        pytest.param(lambda z: jnp.clip(-1.01 * z / C, 0, 3), DOMINATES, id="one per cent off"),
        pytest.param(lambda z: jnp.clip(-C * z, 0, 3), SLOPE, id="drift is no slope"),
        pytest.param(lambda z: jnp.clip(-3 * z / C, 0, 3), CONVEX, id="not convex"),
        pytest.param(lambda z: jnp.clip(-z / C, 0, 1), AGREES, id="clipped too soon"),
    ],
)
def test_a_wrong_maximiser_is_caught(maximiser, claim):
    with pytest.raises(AssertionError, match=f"{claim}\n  At t = 0, m = "):
        assert_holds(broken(maximiser), claim)


def test_a_local_maximum_is_caught_and_shrunk():
    f = "Sum(Min(a[j]**2, (a[j] - 3)**2 - 1), j)"
    problem = Problem(states=2, T=1, M=4, f=f)
    local = replace(compile(problem), maximiser=lambda t, m, z: jnp.clip(-z / 2, 0, 4))
    with pytest.raises(AssertionError, match=r"At t = 0, m = .*, p = \[0, 0\]: H\^. = 0,"):
        assert_holds(Subject(problem, local), DOMINATES)


def test_a_report_names_what_failed():
    report = check(replace(weighted(), terminal_costs=jnp.sqrt), examples=25)
    assert failed(report) == {TERMINAL.name, FINITE.name}
    assert not report.passed
    assert "2 of 9 properties failed" in str(report)


def test_a_misprinted_cost_is_caught_by_the_formula():
    model = weighted()

    def costs(t, m, u):
        return {**model.running_costs(t, m, u), "stray": 1e-3 * m}

    with pytest.raises(AssertionError, match="attains"):
        assert_holds(Subject(replace(model, running_costs=costs)), ATTAINED)


def test_a_hand_written_model_is_held_to_its_own_costs():
    model = hand_models.vaccination()
    report = check(model, examples=25)
    assert report.passed
    assert [x.passed for x in report.assumptions] == [False, True, True, True]
    with pytest.raises(AssertionError, match="gains"):
        assert_holds(Subject(replace(model, maximiser=lambda t, m, z: jnp.zeros(1))), DOMINATES)


def test_a_rate_is_judged_inside_the_domain():
    keys = {"states": ["A", "B"], "T": 1, "rates": {"A -> B": "0.6 - m[B]", "B -> A": 1}}
    assert_holds(Subject(Problem(**keys, domain="m[B] <= 0.6")), RATES, examples=25)
    with pytest.raises(AssertionError, match="the rate A -> B is -"):
        assert_holds(Subject(Problem(**keys)), RATES)


def test_a_shared_control_and_a_cost_per_jump():
    assert_holds(Subject("lockdown"), DOMINATES, ATTAINED, SLOPE, examples=25)


def test_an_exponential_maximiser_with_no_bound_raises_no_false_alarm():
    problem = Problem(states=2, T=100, M="inf", f="Sum(a[j] * log(a[j]) - a[j] + 1, j)")
    assert_holds(Subject(problem), DOMINATES, ATTAINED, SLOPE, FINITE, examples=25)


def test_assumptions_are_reported_without_failing():
    problem = Problem(states=2, T=1, M="inf", f="Sum(a[j]**4, j) + sqrt(m[i])", g="-m[i]")
    report = check(problem, examples=25)
    assert report.passed
    assert not any(finding.passed for finding in report.assumptions)


@cache
def crowd():
    return Subject(hand_models.poster(20))


@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(st.deferred(lambda: points(crowd())))
def test_the_strategies_work_under_given(point):
    assert point.m.min() >= 0 and point.m.sum() == pytest.approx(1)
    DOMINATES(crowd(), point)
