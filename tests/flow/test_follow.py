from dataclasses import replace

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow, follow_all

POSTER = hand_models.poster(2)
VACCINATION = hand_models.vaccination()
FORWARD = np.array([[0.0, 1.0], [0.0, 0.0]])


def constant(rate, t, m):
    return rate * FORWARD


def until(switch, t, m):
    return jnp.where(t < switch, 10.0, 0.0)[None]


def test_a_constant_rate_costs_what_calculus_says():
    a = 3.0
    flow = follow(POSTER, Partial(constant, a), 0.0, [1, 0])
    left, once, twice = np.exp(-a), -np.expm1(-a) / a, -np.expm1(-2 * a) / (2 * a)
    exact = {
        "move": a * a / 2 * once,
        "crowd": 2 * (1 - 2 * once + 2 * twice),
        "terminal": 10 * (left**2 + (1 - left) ** 2),
    }
    assert flow.terms == pytest.approx(exact, rel=1e-10)
    assert abs(flow.cost - sum(exact.values())) <= flow.error < 1e-7
    assert flow.laws[:, 0] == pytest.approx(np.exp(-a * flow.times), abs=1e-9)
    assert np.array_equal(flow.controls[-1], a * FORWARD)


def test_a_running_term_named_terminal_is_paid_too():
    model = replace(POSTER, running_costs=lambda t, m, u: {"terminal": jnp.ones(2)})
    assert follow(model, Partial(constant, 0.0), 0.0, [1, 0]).cost == pytest.approx(1 + 10)


def test_a_batch_may_start_at_any_time_up_to_the_horizon():
    times, laws = np.array([0.0, 0.5, 1.0]), np.tile([1.0, 0.0], (3, 1))
    flows = follow_all(POSTER, Partial(constant, 0.0), times, laws)
    assert [flow.cost for flow in flows] == pytest.approx([12, 11, 10], rel=1e-13)
    assert flows[-1].controls.shape == (1, 2, 2)


def test_the_flow_lands_on_the_times_asked_for():
    grid = np.linspace(0, 1, 301)
    assert set(grid) <= set(follow(POSTER, Partial(constant, 1.0), 0.0, [1, 0], at=grid).times)


@pytest.mark.parametrize(("switch", "cost"), [(0.0, 0.7016950), (0.03244, 0.6816711)])
def test_a_bang_bang_control_has_its_known_cost(switch, cost):
    flow = follow(VACCINATION, Partial(until, switch), 0.0, VACCINATION.initial)
    assert flow.cost == pytest.approx(cost, abs=1e-7)


def test_a_short_pulse_of_cost_is_paid_in_full_and_discounted_to_the_start():
    on, off, r = 0.5, 0.5001, 2.0
    model = replace(
        POSTER,
        running_costs=lambda t, m, a: {"pulse": jnp.full(2, (on <= t) & (t < off), float)},
        jumps=(on, off),
        discount=r,
    )
    terms = follow(model, model.idle, 0.25, [1, 0]).terms
    assert terms["pulse"] == pytest.approx(np.exp(-r / 4) * -np.expm1(-r * 1e-4) / r, rel=1e-9)
    assert terms["terminal"] == pytest.approx(10 * np.exp(-r * 0.75))


def test_a_sliding_feedback_pays_for_its_chatter():
    flow = follow(POSTER, lambda t, m: jnp.where(m[0] > 0.5, FORWARD, FORWARD.T), 0.0, [0.6, 0.4])
    hit = np.log(1.2)
    approach = 0.1 / 2 + 2 * (hit - 2 * 0.1 + (0.36 - 0.25))
    exact = approach + (1 - hit) * (0.25 + 1) + 5
    assert abs(flow.cost - exact) <= flow.error < 1e-2
    assert flow.cost == pytest.approx(exact, rel=1e-4)
    assert "rough" in flow.reason


def test_the_tolerance_is_tightened_again_once_the_chatter_ends():
    def policy(t, m):
        sliding = jnp.where(m[0] > 0.5, FORWARD, FORWARD.T)
        return jnp.where(t < 0.5, sliding, FORWARD * (1 + jnp.sin(30 * t)))

    flow = follow(POSTER, policy, 0.0, [0.6, 0.4], at=[0.8])
    assert "rough" in flow.reason
    moved = 0.2 - (np.cos(30) - np.cos(24)) / 30
    assert flow.laws[-1, 0] / flow.laws[flow.times == 0.8][0, 0] == pytest.approx(
        np.exp(-moved), 1e-6
    )


def test_a_stiff_start_is_resolved():
    d = 100
    model, spread = hand_models.poster(d), np.zeros((d, d))
    spread[0, 1:] = 20
    flow = follow(model, lambda t, m: spread, 0.0, model.initial)
    assert flow.terms["move"] == pytest.approx(10, rel=1e-8)


def test_a_flow_that_cannot_be_finished_has_no_cost():
    flow = follow(POSTER, lambda t, m: jnp.sqrt(0.5 - t) * FORWARD, 0.0, [1, 0])
    assert np.isnan(flow.cost)
    assert "not finite at t = 0.5" in flow.reason


@pytest.mark.parametrize(
    ("policy", "t", "m", "message"),
    [
        (Partial(constant, 21.0), 0.0, [1, 0], "leaves the bounds"),
        (lambda t, m: m, 0.0, [1, 0], "shape"),
        (POSTER.idle, 1.5, [1, 0], "outside"),
        (POSTER.idle, 0.0, [1, 0, 0], "2 masses"),
        (POSTER.idle, 0.0, [1, 1], "sum to 1"),
    ],
)
def test_bad_input_is_refused(policy, t, m, message):
    with pytest.raises(ProblemError, match=message):
        follow(POSTER, policy, t, m)
