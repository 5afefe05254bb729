from dataclasses import replace

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import mfcp_compiler as mfcp
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.model import Model, SparseGraph
from mfcp_compiler.planning.improve import multistart, reoptimised
from mfcp_compiler.planning.plan import Effort, plan

POSTER = hand_models.poster(2)
OPINIONS = hand_models.two_opinions()
VACCINATION = hand_models.vaccination()


def unusable(*_):
    raise AssertionError("a plan must not use the maximiser")


def escape(costs, uppers, **fields):
    """Leave states that cost 3 at the end, each at a rate that has its own cost and bound."""
    n = len(costs)
    inside = np.append(np.ones(n), 0)
    return Model(
        states=tuple(map(str, range(n + 1))),
        graph=SparseGraph(n + 1, np.arange(n), np.full(n, n)),
        horizon=1.0,
        lower=np.zeros(n),
        upper=np.array(uppers),
        rates=lambda t, m, u: u,
        running_costs=lambda t, m, u: {
            "move": jnp.array([*(cost(u[k]) for k, cost in enumerate(costs)), 0.0])
        },
        terminal_costs=lambda m: 3 * inside,
        maximiser=unusable,
        idle=lambda t, m: jnp.zeros(n),
        initial=inside / n,
        **fields,
    )


@pytest.mark.parametrize(
    ("name", "model", "rows", "accuracy"),
    [
        ("poster_2", POSTER, range(0, 64, 10), 1e-6),
        ("weighted_10", hand_models.weighted(10), [20, 60], 1e-6),
        ("two_opinions", OPINIONS, [0, 4, 8], 1e-5),
        ("vaccination", VACCINATION, [0, 4, 12], 1e-5),
        ("contact_rate", hand_models.contact_rate(), [0, 8], 1e-5),
    ],
)
def test_plans_match_the_tables(name, model, rows, accuracy):
    t, m, values = hand_models.reference(name)
    for k in rows:
        best = plan(model, t[k], m[k])
        assert best.settled
        assert best.cost == pytest.approx(values[k], rel=accuracy)


def test_the_planned_controls_cost_what_the_plan_says():
    best = plan(POSTER)
    times, controls = jnp.asarray(best.times), jnp.asarray(best.controls)
    flow = follow(
        POSTER,
        lambda t, m: controls[jnp.searchsorted(times, t, "right") - 1],
        0,
        [1, 0],
        at=best.times,
    )
    assert abs(best.cost - 6.3984152) <= best.error + 5e-8
    assert best.laws[0].tolist() == [1, 0]
    assert 0 < flow.cost - best.cost < 1e-4
    assert flow.laws_at(best.times) == pytest.approx(best.laws, abs=1e-6)


def test_an_even_split_is_left_for_a_consensus():
    best = plan(OPINIONS, 0.0, [0.5, 0.5])
    assert best.cost == pytest.approx(-0.174038, abs=1e-6)
    assert best.laws[-1].max() == pytest.approx(0.933, abs=1e-3)


def test_a_given_flow_is_tried_as_well():
    alone = replace(Effort.full(OPINIONS), guesses=1)
    push = follow(OPINIONS, lambda t, m: jnp.array([[0, 0.5], [0, 0]]), 0.0, [0.5, 0.5])
    assert plan(OPINIONS, 0.0, [0.5, 0.5], effort=alone).cost == pytest.approx(0)
    helped = plan(OPINIONS, 0.0, [0.5, 0.5], guess=push, effort=alone)
    assert helped.cost == pytest.approx(-0.174038, abs=1e-6)


def test_vaccination_stops_when_it_should():
    best = plan(VACCINATION)
    assert np.diff(best.times) @ best.controls[:, 0] / 10 == pytest.approx(0.03244, abs=2e-5)


def test_rough_costs_give_the_values_of_their_own_equations():
    costs, uppers, candidates = zip(
        (lambda a: 1.5 * jnp.abs(a - 1), 3.0, lambda v: [0, 1, 3]),
        (lambda a: jnp.where(a > 0, 2 + a * a / 2, 0), 20.0, lambda v: [0, v]),
        (lambda a: a * jnp.log(a) - a, np.inf, lambda v: [np.exp(v)]),
        (lambda a: a / (2 - a), 2.0, lambda v: [max(2 - np.sqrt(2 / v), 0)]),
        strict=True,
    )

    def hamiltonians(t, values):
        kinds = zip(costs, candidates, values, strict=True)
        return [max(a * v - float(cost(float(a))) for a in best(v)) for cost, best, v in kinds]

    values = solve_ivp(hamiltonians, (1, 0), np.full(4, 3.0), rtol=1e-10, atol=1e-12).y[:, -1]
    assert plan(escape(costs, uppers)).cost == pytest.approx(values.mean(), rel=1e-5)


def test_the_units_of_cost_and_time_do_not_matter():
    price, second = 1e6, 1e-3
    model = replace(
        hand_models.quadratic(
            2,
            weight=price * second,
            crowd=2 * price / second,
            terminal=lambda m: 10 * price * m,
            horizon=second,
        ),
        upper=POSTER.upper / second,
    )
    assert plan(model).cost == pytest.approx(6.3984152 * price, rel=1e-6)


def test_a_jump_in_a_discounted_cost_is_a_node():
    model = replace(
        escape([jnp.square], [0.0], discount=40.0, jumps=(0.03,)),
        running_costs=lambda t, m, u: {"late": jnp.full(2, t >= 0.03, float)},
    )
    best = plan(model)
    assert 0.03 in best.times
    assert best.cost == pytest.approx(np.exp(-1.2) / 40, rel=1e-6)


def test_a_plan_that_runs_out_of_meshes_says_so_and_bounds_its_error():
    best = plan(POSTER, effort=Effort(guesses=1, cells=3, meshes=2, iterations=50))
    assert not best.settled
    assert "not settled" in best.reason
    assert 1e-6 < abs(best.cost - 6.3984152) < best.error


@pytest.mark.slow
def test_the_error_covers_a_stall_at_a_kink_in_the_law():
    target = jnp.array([0.5, 0.3, 0.2])
    model = replace(
        hand_models.quadratic(3, terminal=jnp.zeros_like, horizon=20.0),
        upper=1 - np.eye(3),
        running_costs=lambda t, m, a: {"all": a.sum(1) + 2 * jnp.linalg.norm(m - target)},
    )
    # Half of the mass must move. One way is straight, at the rates 1 and 2/3.
    arrival = np.log(2) * 0.6
    straight = 0.5 + 2 * np.sqrt(0.38) * (0.6 - arrival)
    best = plan(model, effort=Effort(guesses=2, cells=16, meshes=3, iterations=60))
    assert best.cost - best.error <= straight + 1e-6
    assert 0.5 < best.cost < 1.02 * straight


def test_at_the_horizon_only_the_terminal_cost_is_left():
    assert plan(POSTER, 1.0, [0.5, 0.5]).cost == 5


def test_a_cost_that_is_never_finite_is_refused():
    with pytest.raises(ProblemError, match="finite cost"):
        plan(escape([lambda a: jnp.log(-1 - a)], [1.0]))


def test_a_flow_that_no_guess_can_rival_keeps_its_cost():
    model = escape([lambda a: -jnp.log(1e-6 - (a - 0.5) ** 2)], [1.0])
    flow = follow(model, lambda t, m: jnp.array([0.5]), 0.0, model.initial)
    assert multistart(model, flow, flow.cost, Effort(3, 12, 3, 30)) == flow.cost < np.inf


def test_reoptimising_a_chattering_flow_saves_no_more_than_there_is():
    model = mfcp.compile(mfcp.load("herding"))
    target = np.cumsum([0, 0, 0.05, 0.1, 0.2, 0.3, 0.2, 0.1, 0.05, 0, 0])
    source, end = model.graph.source, model.graph.target

    def policy(t, m):
        excess = (jnp.cumsum(m) - target)[np.minimum(source, end)] * np.sign(end - source * 1.0)
        return model.graph.unlisted(jnp.clip(3e3 * excess, 0, 1))

    flow = follow(model, policy, 0.0, model.initial, tolerance=1e-6)
    assert 0.99 * 4.675647 < reoptimised(model, flow, Effort(1, 32, 3, 40)) <= flow.cost
