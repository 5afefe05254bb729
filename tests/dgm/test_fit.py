"""Short trainings against the tables of true values."""

from dataclasses import replace

import hand_models
import jax
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler import dgm
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.verify.feedback import feedback
from mfcp_compiler.verify.measurement import verify

BRIEF = dgm.Settings(steps=320, batch=96)


def trained(model, settings=BRIEF):
    return dgm.value_function(model, dgm.fit(model, settings))


def error(phi, table, cost=1.0, time=1.0):
    t, m, true = hand_models.reference(table)
    values = jax.jit(jax.vmap(phi.value))(time * t, m) / cost
    return np.sqrt(np.mean(((values - true) / np.maximum(abs(true), np.median(abs(true)))) ** 2))


@pytest.mark.slow
def test_poster_is_learned_with_its_minimum_at_the_centre():
    phi = trained(hand_models.poster(2), replace(BRIEF, steps=480))
    assert error(phi, "poster_2") < 1e-4
    share = np.linspace(0, 1, 41)
    values = jax.jit(jax.vmap(phi.value))(np.zeros(41), np.column_stack([share, 1 - share]))
    assert share[np.argmin(values)] == 0.5


@pytest.mark.slow
def test_a_plain_network_learns_the_terminal_cost_from_rollouts():
    phi = trained(hand_models.poster(2), replace(BRIEF, network="plain", steps=800))
    assert error(phi, "poster_2") < 1e-2


@pytest.mark.slow
def test_units_of_cost_and_time_do_not_matter():
    cost, time, model = 1e6, 3600.0, hand_models.vaccination()
    scaled = replace(
        model,
        horizon=time,
        rates=lambda t, m, u: model.rates(t, m, u) / time,
        running_costs=lambda t, m, u: {"all": model.running_costs(t, m, u)["all"] * cost / time},
        maximiser=lambda t, m, z: model.maximiser(t, m, z / cost),
    )
    assert error(trained(scaled, replace(BRIEF, steps=640)), "vaccination", cost, time) < 1e-2


@pytest.mark.slow
def test_classes_among_many_connected_states_do_not_stall_training():
    phi = trained(hand_models.weighted(50), dgm.Settings(steps=100, optimiser="soap"))
    assert error(phi, "weighted_50") < 0.05


@pytest.mark.slow
def test_an_even_split_leaves_the_kink():
    model = hand_models.two_opinions()
    flow = follow(model, feedback(trained(model, replace(BRIEF, steps=800))), 0.0, np.full(2, 0.5))
    assert flow.laws[-1].max() == pytest.approx(0.933, abs=0.02)
    assert flow.cost == pytest.approx(-0.174, abs=0.005)


@pytest.mark.slow
def test_unlike_states_over_a_long_horizon_are_learned():
    model = mfcp.compile(mfcp.load("supermarket"))
    assert error(trained(model, dgm.Settings(steps=500, optimiser="soap")), "supermarket") < 2e-2


@pytest.mark.slow
def test_a_small_loss_on_uniform_samples_is_a_rejected_run():
    model = hand_models.poster(50)
    run = dgm.fit(model, dgm.Settings(method="poster", steps=600, batch=32))
    assert run.loss < 1e-2
    assert not verify(model, dgm.value_function(model, run), seconds=0).accepted


@pytest.mark.parametrize(
    "parts", [{}, {"network": "gated", "optimiser": "adam", "loss": "sup"}], ids=str
)
def test_the_posters_method_lowers_its_loss(parts):
    settings = dgm.Settings(method="poster", steps=200, batch=64, **parts)
    history = dgm.fit(hand_models.poster(2), settings).history
    assert history["loss"][-1] < history["loss"][0] / 2
    assert np.allclose(history["loss"], history["running"] + history["terminal"])


def test_the_posters_method_stops_at_its_tolerance():
    settings = dgm.Settings(method="poster", batch=64, tolerance=10.0)
    run = dgm.fit(hand_models.poster(2), settings)
    assert run.steps < 200
    assert "tolerance" in run.reason


@pytest.mark.slow
def test_a_problem_with_no_control_is_trained_and_verified():
    model = mfcp.compile(mfcp.Problem(states=3, T=2, rates="1 + j", f="i * m[i]"))
    assert mfcp.train(model, steps=200, optimiser="soap").verdict.accepted


@pytest.mark.slow
def test_a_value_of_zero_at_the_initial_law_does_not_swamp_the_rest():
    """Nothing moves, so V is the time left times the running cost."""
    model = mfcp.compile(mfcp.Problem(states=3, T=2, rates="m[j]", f="i * m[i]"))
    phi = trained(model, dgm.Settings(steps=1000, optimiser="soap"))
    assert phi.value(0.0, np.array([0, 0.5, 0.5])) == pytest.approx(1.5, rel=1e-2)
