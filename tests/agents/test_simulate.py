from dataclasses import replace

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.linalg import expm

from mfcp_compiler.agents.counts import round_counts
from mfcp_compiler.agents.simulate import simulate_agents
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow

POSTER = hand_models.poster(2)


def leaving(rate):
    """The policy that moves each agent from state 0 to state 1 at rate(t)."""
    return lambda t, m: jnp.zeros((2, 2)).at[0, 1].set(rate(t))


def agrees(simulation, exact):
    return abs(simulation.cost - exact) < 4 * simulation.standard_error


@pytest.mark.parametrize(
    ("law", "agents", "counts"),
    [
        ([0.4, 0.4, 0.2], 7, [3, 3, 1]),
        ([1 / 3, 1 / 3, 1 / 3], 4, [2, 1, 1]),
        ([0.29, 0.71, 0], 100, [29, 71, 0]),
        ([0.1, 0.15, 0.75], 1, [0, 0, 1]),
    ],
)
def test_counts_are_rounded_by_largest_remainder(law, agents, counts):
    assert round_counts(np.array(law), agents).tolist() == counts


@pytest.mark.parametrize("agents", [5, 2000])
def test_independent_agents_under_a_rate_that_varies_and_jumps(agents):
    """The count left in state 0 is binomial, so every term has a closed form."""
    model = replace(POSTER, discount=0.7)

    def rate(t):
        return 1 + jnp.sin(9 * t) + jnp.where(t > 0.4321, 3.0, 0.0)

    def stays(t):
        return np.exp(-t - (1 - np.cos(9 * t)) / 9 - 3 * max(t - 0.4321, 0))

    def crowding(t):
        return 1 - 2 * stays(t) * (1 - stays(t)) * (1 - 1 / agents)

    def discounted(cost):
        return quad(lambda t: np.exp(-0.7 * t) * cost(t), 0, 1, points=[0.4321])[0]

    exact = {
        "move": discounted(lambda t: stays(t) * float(rate(t)) ** 2 / 2),
        "crowd": discounted(lambda t: 2 * crowding(t)),
        "terminal": np.exp(-0.7) * 10 * crowding(1),
    }
    run = simulate_agents(model, leaving(rate), agents, replicas=1000)
    for name, paid in run.paid.items():
        assert abs(paid.mean() - exact[name]) < 4 * stats.sem(paid)
    assert agrees(run, sum(exact.values()))
    spread = stays(run.times[80]) * (1 - stays(run.times[80])) / agents
    assert run.paths[:, 80, 0].var() == pytest.approx(spread, rel=0.2)


def test_a_switching_feedback_has_the_law_of_the_master_equation():
    agents, replicas = 400, 1500

    def policy(t, m):
        return jnp.array([[0, jnp.where(m[0] > 0.601, 0.8, 0.3)], [2 * m[1] ** 2, 0]])

    n = np.arange(agents + 1)
    down, up = n * np.where(n / agents > 0.601, 0.8, 0.3), 2 * (agents - n) ** 3 / agents**2
    generator = np.diag(down[1:], -1) + np.diag(up[:-1], 1) - np.diag(down + up)
    exact = np.cumsum(expm(generator)[agents])
    final = np.rint(
        simulate_agents(POSTER, policy, agents, replicas=replicas).paths[:, -1, 0] * 400
    )
    found = (final[:, None] <= n).mean(axis=0)
    assert np.abs(found - exact).max() < stats.kstwo(replicas).isf(1e-3)


def test_a_pulse_that_slips_between_the_probes_is_not_lost():
    pulse = leaving(lambda t: jnp.where(jnp.abs(t - 0.5065) < 0.001, 20.0, 0.0))
    shares = []
    run = simulate_agents(POSTER, pulse, 50, replicas=200, on_progress=shares.append)
    assert min(np.diff(shares)) < 0, "the first attempt should have broken its bound"
    left = run.paths[:, -1, 0]
    assert abs(left.mean() - np.exp(-0.04)) < 4 * stats.sem(left)


@pytest.mark.slow
def test_a_million_agents_take_few_steps_and_pay_the_mean_field_cost():
    def policy(t, m):
        return POSTER.optimal_control(t, m, 2 * m)

    steps = []
    run = simulate_agents(POSTER, policy, 10**6, replicas=8, on_progress=steps.append)
    assert len(steps) < 20_000
    assert run.standard_error < 1e-3
    assert agrees(run, follow(POSTER, policy, 0.0, run.law).cost)


def test_the_seed_decides_the_paths():
    policy = leaving(lambda t: 1.0)
    a, b, c = (simulate_agents(POSTER, policy, 9, replicas=4, seed=s).cost for s in (1, 1, 2))
    assert a == b != c


def test_a_start_at_the_horizon_pays_the_terminal_cost():
    assert simulate_agents(POSTER, POSTER.idle, 9, t=1.0).cost == 10


@pytest.mark.parametrize(
    ("model", "policy", "options", "message"),
    [
        (POSTER, POSTER.idle, {"agents": 0}, "whole number from 1"),
        (POSTER, POSTER.idle, {"agents": 5, "replicas": 1}, "from 2, for a standard error"),
        (POSTER, leaving(lambda t: 21.0), {"agents": 5}, "leaves the bounds"),
        (
            replace(POSTER, rates=lambda t, m, a: a * (m[0] - 0.5)),
            leaving(lambda t: 20.0),
            {"agents": 5},
            r"rate 0 -> 1 is -2 at .* 0=2, 1=3",
        ),
    ],
)
def test_bad_input_is_refused(model, policy, options, message):
    with pytest.raises(ProblemError, match=message):
        simulate_agents(model, policy, **options)
