from dataclasses import replace

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.agents.lattice import reachable, size_bound
from mfcp_compiler.agents.optimum import compare_agents, solve_agents
from mfcp_compiler.agents.simulate import simulate_agents
from mfcp_compiler.errors import ProblemError

PUBLISHED = {
    10: 0.6445194345,
    20: 0.6623916598,
    30: 0.6687956388,
    50: 0.673978512,
    70: 0.6761961627,
}
"""Doncel, Gast and Gaujal's optimal costs for `vaccination`."""
POSTER = hand_models.poster(2)


@pytest.fixture(scope="module")
def vaccination():
    return mfcp.compile(mfcp.load("vaccination"))


@pytest.mark.parametrize("agents", PUBLISHED)
def test_the_published_vaccination_costs(vaccination, agents):
    assert solve_agents(vaccination, agents).cost == pytest.approx(PUBLISHED[agents], abs=1e-7)


@pytest.mark.parametrize(
    ("model", "agents"),
    [(POSTER, [20, 80]), (hand_models.poster(3), [9, 27]), (hand_models.two_opinions(), [20, 80])],
    ids=["poster 2", "poster 3", "two opinions"],
)
def test_the_gap_falls_at_least_as_fast_as_the_square_root(model, agents):
    convergence = compare_agents(model, agents)
    assert convergence.resolved.all()
    assert 0.5 <= convergence.rate < 2


def test_a_feedback_never_beats_the_optimum_and_tends_to_the_mean_field_value():
    model = hand_models.vaccination()

    def optimal_in_the_limit(t, m):
        return jnp.where(t < 0.03244, 10.0, 0.0)[None]

    runs = [simulate_agents(model, optimal_in_the_limit, n) for n in (10, 30, 10**4)]
    for run in runs[:2]:
        assert run.cost > PUBLISHED[run.agents] - 4 * run.standard_error
    assert abs(runs[2].cost - 0.6816711) < 4 * runs[2].standard_error < 0.6816711 - runs[0].cost


def test_discount_a_late_start_and_data_that_jump():
    model = replace(
        POSTER,
        rates=lambda t, m, a: 0 * a,
        running_costs=lambda t, m, a: {"rent": jnp.full(2, jnp.where(t < 0.5, 1.0, 3.0))},
        discount=2.0,
        jumps=(0.5,),
    )
    exact = (1 - np.exp(-0.6)) / 2 + 1.5 * (np.exp(-0.6) - np.exp(-1.6)) + 10 * np.exp(-1.6)
    optimum = solve_agents(model, 4, t=0.2)
    assert (optimum.cost, optimum.lattice) == (pytest.approx(exact, abs=1e-9), 1)


def test_only_counts_that_can_be_reached_are_kept():
    model = hand_models.vaccination()
    assert len(reachable(model, np.array([4, 4, 2]), 0.0).counts) == 35
    assert len(reachable(model, np.array([4, 0, 6]), 0.0).counts) == 5  # nobody to catch it from
    assert 35 <= size_bound(model, np.array([4, 4, 2])) < 66
    assert size_bound(model, np.array([1, 0, 10**6])) == 4


def test_the_lattice_stops_where_a_rate_vanishes_and_refuses_one_that_turns_negative():
    whole = mfcp.compile(mfcp.load("bike_sharing"))
    counts = reachable(whole, 3 * np.eye(11, dtype=np.int64)[7], 0.0).counts
    assert (counts @ np.arange(11)).max() == 3 * 7
    with pytest.raises(ProblemError, match=r"rate Q\[\d+\] -> Q\[\d+\] is -"):
        solve_agents(mfcp.compile(mfcp.load("bike_sharing", s=7.5)), 3)


def test_a_rate_that_the_search_missed_is_not_dropped():
    def rates(t, m, a):
        return jnp.array([[0, jnp.maximum(0.02 - jnp.abs(t - 0.53), 0)], [0, 0]])

    with pytest.raises(ProblemError, match="zero at every time and control"):
        solve_agents(replace(POSTER, rates=rates), 3)


def test_an_infinite_cost_is_refused_with_its_counts():
    with pytest.raises(ProblemError, match=r"not finite at t = 1 with the counts 0=3"):
        solve_agents(replace(POSTER, terminal_costs=lambda m: 1 / m[::-1]), 3)


@pytest.mark.parametrize(
    ("d", "agents", "size"), [(10, 30, "211,915,132"), (200, 1000, r"10\^233")]
)
def test_a_lattice_that_will_not_fit_is_refused_with_its_size(d, agents, size):
    with pytest.raises(ProblemError, match=f"up to {size} counts"):
        compare_agents(hand_models.poster(d), [1, agents])
