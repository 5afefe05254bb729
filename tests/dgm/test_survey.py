"""What the engine finds out about a model before it trains."""

import jax
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.dgm.features import outlook
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.dgm.signals import MOST_LANDMARKS, Signals, paces_of
from mfcp_compiler.dgm.validity import Inspector
from mfcp_compiler.symbolic.kinks import cone_maps

SEIRS = {"S -> E": "m[I]", "E -> I": 1, "I -> R": 1, "R -> S": 1}


def compiled(**keys):
    return mfcp.compile(mfcp.Problem(**{"T": 10, "states": ["S", "E", "I", "R"]} | keys))


@pytest.mark.parametrize(
    ("rates", "sets"),
    [
        (SEIRS, [[1, 2]]),
        (SEIRS | {"S -> E": "m[I] + 1e-6"}, []),
        (SEIRS | {"R -> I": 0.1}, [[1, 2, 3]]),
        ({"S -> E": "m[E]", "S -> I": "m[I]", "I -> R": 1}, [[1], [2]]),
    ],
    ids=["one infection", "imported cases", "relapses", "two strains"],
)
def test_the_sets_that_grow_from_a_trace(rates, sets):
    masks = compiled(rates=rates, f={"I": 1}).growing_sets
    assert sorted(np.flatnonzero(mask).tolist() for mask in masks) == sets


@pytest.mark.parametrize(
    ("cost", "planes"),
    [
        ("Max(m[E] + m[I] - 0.2, 0) + (m[E] + m[I] > 0.2)", [[0.2, 0.8, 0.8, 0.2]]),
        ("Abs(m[S] - m[R])", [[0.5, 0, 0, 0.5]]),
        ("Max(m[I] * m[S] - 0.1, 0) + Max(m[I] - t / 10, 0) + Abs(m[I] + 1)", np.zeros((0, 4))),
    ],
)
def test_the_planes_on_which_a_cost_bends(cost, planes):
    found = compiled(rates=SEIRS, f={"all": cost}).kink_planes
    assert np.abs(found) == pytest.approx(np.array(planes))


def test_the_outlook_is_the_fading_integral_of_the_data_and_a_spike_is_a_landmark():
    times = np.arange(400) / 40
    values = np.sin(2 * np.pi * times) + 100 * (np.arange(400) == 123)
    price = {"t": times, "values": values, "interp": "step"}
    model = compiled(rates=SEIRS, f={"all": "price"}, parameters={"price": price})
    signals = Signals.read(Inspector(model), 4.0)
    assert set(times[123:125]) <= set(signals.landmarks())
    assert len(signals.landmarks()) <= MOST_LANDMARKS

    table = signals.outlook()
    found = jax.vmap(lambda t: outlook(t, signals.times, table, float))(times)
    ahead = times[None] - times[:, None]
    for column, pace in zip(np.transpose(found), paces_of(model, 4.0), strict=True):
        true = (np.exp(-pace * ahead) * (ahead >= 0)) @ (values - values.mean())
        assert abs(np.corrcoef(column, true)[0, 1]) > 1 - 1e-8


@pytest.mark.parametrize(
    ("cost", "tips"),
    [
        ("sqrt(Sum((m[k] - target[k])**2, k))", 1),
        ("sqrt(1 + Sum((m[k] - target[k])**2, k))", 0),
        ("sqrt(1 + 10 * m[i])", 0),
    ],
)
def test_a_distance_to_a_law_is_found_as_a_cone(cost, tips):
    target, law = np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.1, 0.3])
    problem = mfcp.Problem(states=3, T=1, M=1, f=cost, parameters={"target": target})
    found = np.linalg.norm(cone_maps(problem.form) @ law, axis=1)
    farthest = np.linalg.norm(np.eye(3)[0] - target)
    np.testing.assert_allclose(found, [np.linalg.norm(law - target) / farthest] * tips)


def test_one_huge_value_loosens_no_other_scale():
    np.testing.assert_array_equal(error_scales(np.array([1.0] * 19 + [1e8]))[:19], 1)
