"""Evaluating a solution: the stored run of this format, opened with nothing beside it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.runs.folder import FORMAT

FIXTURE = Path(__file__).parent / "stored" / f"format_{FORMAT}_series"


@pytest.fixture(scope="module")
def solution():
    return mfcp.load_run(FIXTURE)


def test_a_batch_of_many_chunks_agrees_with_single_points(solution):
    rng = np.random.default_rng(0)
    t, m = rng.random(10_001), rng.dirichlet([1, 1], 10_001)
    value, gradient, controls = (
        solution.value(t, m),
        solution.gradient(t, m),
        solution.controls(t, m),
    )
    assert (value.shape, gradient.shape) == ((10_001,), (10_001, 2))
    for k in (0, 4095, 4096, 10_000):
        assert isinstance(solution.value(t[k], m[k]), float)
        assert value[k] == pytest.approx(solution.value(t[k], m[k]), rel=1e-12)
        np.testing.assert_allclose(controls["a"][k], solution.rates(t[k], m[k]), atol=1e-12)


def test_the_network_may_first_be_asked_for_under_jit():
    fresh, m = mfcp.load_run(FIXTURE), np.array([0.8, 0.2])
    traced = jax.jit(lambda m: fresh.network.value(0.2, m))(m)
    assert fresh.value(0.2, m) == pytest.approx(float(traced))


def test_the_gradient_is_the_values_and_the_rates_are_the_gradients(solution):
    m, step = np.array([0.8, 0.2]), 1e-5 * np.array([-1, 1])
    p = solution.gradient(0.2, m)
    slope = (solution.value(0.2, m + step) - solution.value(0.2, m - step)) / 2e-5
    assert p[1] - p[0] == pytest.approx(slope, rel=1e-6)
    np.testing.assert_allclose(solution.rates(0.2, m), [[0, -slope / 2], [0, 0]], rtol=1e-6)


def test_a_law_may_be_given_by_name(solution):
    assert solution.value(0, {"high": 1}) == solution.value(0, [0, 1])


@pytest.mark.parametrize(
    ("t", "m"),
    [(1.1, [1, 0]), (np.nan, [1, 0]), (0, [0.5, 0.4]), (0, [1.1, -0.1]), (0, [1, 0, 0])],
)
def test_a_point_that_is_none_is_refused(solution, t, m):
    with pytest.raises(mfcp.ProblemError):
        solution.value(t, m)


def test_values_are_refused_outside_the_region_and_flows_are_not(solution):
    narrow = replace(solution, model=replace(solution.model, domain=lambda m: m[0] > 0.5))
    with pytest.raises(mfcp.ProblemError, match=r"point 2 of 2 is outside the trained region"):
        narrow.controls(0, [[0.9, 0.1], [0.1, 0.9]])
    assert np.isfinite(mfcp.simulate(narrow, initial=[0.1, 0.9]).cost)


def test_any_policy_can_be_costed(solution):
    idle = mfcp.simulate(solution.model, lambda t, m: jnp.zeros((2, 2)), initial="low=1")
    assert idle.cost == pytest.approx(0.5 * 1 + 0.5 * 2 + 1)


@pytest.mark.slow
def test_a_new_process_gives_the_same_bits(solution, tmp_path):
    solution.save(tmp_path / "copy")
    command = ["eval", tmp_path / "copy", "--t", "0.25", "--m", "0.3,0.7", "--json"]
    printed = json.loads(subprocess.check_output([sys.executable, "-m", "mfcp_compiler", *command]))
    assert printed["value"] == solution.value(0.25, [0.3, 0.7])
    assert printed["gradient"] == solution.gradient(0.25, [0.3, 0.7]).tolist()


def test_a_difference_too_brief_for_any_probe_is_still_another_problem(solution):
    brief = {"t": [0, 1e-6, 2e-6, 0.5], "values": [1, 9, 1, 2], "interp": "step"}
    other = mfcp.Problem(
        states=["low", "high"],
        T=1,
        M=5,
        f="Sum(c[i, j] * a[j]**2 / 2, j) + price * m[i]",
        g="m[i]",
        parameters={"c": [[1, 2], [3, 1]], "price": brief},
    )
    with pytest.raises(mfcp.ProblemError, match="different problem"):
        mfcp.load_run(FIXTURE, mfcp.compile(other))
