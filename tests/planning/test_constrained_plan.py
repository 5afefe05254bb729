"""True values are from the closed forms and the IPOPT runs in tests/references/README.md."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import mfcp_compiler as mfcp
from mfcp_compiler.agents.optimum import solve_agents
from mfcp_compiler.codegen.compiled_variation import variation
from mfcp_compiler.report import plan_chart
from mfcp_compiler.tables import write_csv

DRAIN = {"states": ["A", "B"], "T": 1, "controls": {"u": [0, 3]}, "rates": {"A -> B": "u"}}


@cache
def model_of(name):
    return mfcp.compile(mfcp.load(name))


@cache
def plan_of(name):
    return mfcp.plan(model_of(name))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("flatten", 2.3380631),
        ("lockdown_budget", 0.594903),
        ("dengue", 1201967.1),
        ("endemic", 14.58226),
    ],
)
@pytest.mark.slow
def test_plans_reach_the_true_values(name, value):
    best = plan_of(name)
    assert best.settled and best.feasible
    assert best.cost == pytest.approx(value, rel=1e-5)
    assert sum(best.terms.values()) == pytest.approx(best.cost)
    assert all(x["violation"] < 1e-6 for x in best.constraints.values())


def test_the_listed_controls_keep_the_cap_at_every_time():
    best, state, peak = plan_of("flatten"), [0.99, 0.01], 0
    for k, (u,) in enumerate(best.controls):

        def slopes(t, y, u=u):
            infections = 0.5 * (1 - u) * y[0] * y[1]
            return [-infections, infections - 0.25 * y[1]]

        times = np.linspace(*best.times[k : k + 2], 9)
        flow = solve_ivp(slopes, times[[0, -1]], state, t_eval=times, rtol=1e-11, atol=1e-13).y
        state, peak = flow[:, -1], max(peak, flow[1].max())
    assert 0.1 * (1 - 1e-4) < peak < 0.1 * (1 + 1e-6)
    assert best.paid == pytest.approx(np.diff(best.times) @ best.controls[:, 0])


def test_a_price_and_a_costate_are_slopes_of_the_cost():
    model, best = model_of("lockdown_budget"), plan_of("lockdown_budget")
    less, more = (mfcp.plan(model, left={"budget": x}).cost for x in (9.8, 10.2))
    assert best.constraints["budget"]["price"] == pytest.approx((less - more) / 0.4, rel=3e-3)
    model, step = model_of("flatten"), np.array([-0.003, 0, 0.003])
    law = np.array([0.9, 0.05, 0.05])
    below, here, above = (mfcp.plan(model, initial=law + k * step) for k in (-1, 0, 1))
    assert here.costates[0] @ step == pytest.approx((above.cost - below.cost) / 2, rel=3e-3)


def test_the_price_of_a_cap_is_that_of_the_closed_form():
    """Holding the cap from S down to 1/2 costs (S - 1/2 - log(2 S) / 2) / (gamma cap)."""

    def value(cap):
        s = brentq(lambda s: 1 - s + np.log(s / 0.99) / 2 - cap, 0.5, 0.99)
        return (s - 0.5 - np.log(2 * s) / 2) / (0.25 * cap)

    price = (value(0.09999) - value(0.10001)) / 2e-5
    assert plan_of("flatten").constraints["beds"]["price"] == pytest.approx(price, rel=2e-3)


@pytest.mark.slow
def test_several_kinds_in_one_file():
    """To move 0.4 at the least of the integral of the flux squared, the flux is constant."""
    constraints = {
        "goal": "final(m[B]) >= 0.4",
        "pipe": "u * m[A] <= 0.5 + t",
        "work": "integral(u * m[A]) <= 0.6",
        "room": "m[B] <= 0.7",
    }
    problem = mfcp.Problem(**DRAIN, f={"total": "(u * m[A])**2"}, constraints=constraints)
    best = mfcp.plan(mfcp.compile(problem))
    assert best.cost == pytest.approx(0.16, rel=1e-5)
    prices = [x["price"] for x in best.constraints.values()]
    assert prices == pytest.approx([0.8, 0, 0, 0], rel=1e-3)
    assert best.to_frame()["left[work]"].iloc[-1] == pytest.approx(0.2)
    chart = plan_chart(best.model, best)
    assert chart.table["bound of pipe"] == pytest.approx(0.5 + best.times)
    assert "Constraint room" in [axes.get_title() for axes in chart.figure.axes]


def test_a_shared_resource_is_used_in_full_though_held_controls_cannot():
    """A falls at the rate 0.5, and pays 1 a head."""
    problem = mfcp.Problem(**DRAIN, f={"A": 1}, constraints={"pipe": "u * m[A] <= 0.5"})
    best = mfcp.plan(mfcp.compile(problem))
    assert best.cost == pytest.approx(0.75, rel=1e-5)
    assert best.constraints["pipe"] == {"violation": 0, "price": pytest.approx(0.5, rel=1e-3)}
    assert 0.75 < best.paid < 0.752
    assert (best.controls[:, 0] * best.laws[:-1, 0]).max() <= 0.5


def test_a_cap_that_no_flow_keeps_is_named_with_its_least_violation():
    best = mfcp.plan(model_of("flatten"), initial=[0.8, 0.15, 0.05])
    assert not best.feasible and best.cost == np.inf
    assert "no flow keeps the constraint 'beds'" in best.reason
    assert best.constraints["beds"]["violation"] == pytest.approx(0.5, rel=1e-3)


def test_decisions_are_held():
    best = mfcp.plan(model_of("flatten"), every=5)
    assert best.cost == pytest.approx(2.4325, rel=2e-4)
    changes = best.times[1:-1][np.diff(best.controls[:, 0]) != 0]
    assert len(changes) > 2 and not (changes % 5).any()


@pytest.mark.parametrize("name", ["flatten", "endemic"])
def test_ctrl_c_gives_the_best_so_far(name):
    seen = []

    def press(progress):
        seen.append(progress)
        if len(seen) == 45:
            raise KeyboardInterrupt

    best = mfcp.plan(model_of(name), on_progress=press)
    assert best.interrupted and not best.settled
    assert plan_of(name).cost < best.cost < 1.1 * plan_of(name).cost


def test_a_time_limit_and_a_guess_from_a_file(tmp_path):
    model, path = model_of("endemic"), tmp_path / "plan.csv"
    write_csv(path, plan_of("endemic").columns())
    blind, guided = (mfcp.plan(model, seconds=1e-9, guess=x) for x in (None, path))
    assert "s ran out" in blind.reason
    assert guided.cost < 1.002 * plan_of("endemic").cost < blind.cost
    with pytest.raises(mfcp.ProblemError, match="other states or controls"):
        mfcp.plan(model, guess=plan_of("flatten"))


@pytest.mark.parametrize(
    "keys",
    [
        {"T": 5, "rates": {"-> A": "m[A]**2"}},
        {"T": np.inf, "discount": 0.5, "rates": {"-> A": "m[A]"}},
    ],
)
def test_a_population_that_blows_up_is_named(keys):
    with pytest.raises(mfcp.ProblemError, match="population in A blows up"):
        mfcp.plan(mfcp.compile(mfcp.Problem(states=["A"], f={"A": 1}, **keys)))


def test_a_policy_of_ones_own_is_told_what_it_breaks():
    flow = mfcp.simulate(model_of("lockdown_budget"), lambda t, m: jnp.full(1, 0.15))
    assert flow.constraints == {"budget": {"violation": pytest.approx(0.5)}}


@pytest.mark.parametrize(
    ("name", "word"), [("flatten", "'beds'"), ("lockdown_budget", "'budget'"), ("dengue", "open")]
)
def test_agents_refuse_what_they_cannot_keep(name, word):
    with pytest.raises(mfcp.ProblemError, match=word):
        mfcp.agents(model_of(name), 5)


def test_agents_take_a_shared_resource_and_no_horizon():
    """One agent leaves at the rate 0.5, and pays until then."""
    keys = DRAIN | {"T": np.inf, "discount": 1, "constraints": {"pipe": "u * m[A] <= 0.5"}}
    model = mfcp.compile(mfcp.Problem(**keys, f={"A": 1}))
    assert solve_agents(model, 1).cost == pytest.approx(1 / 1.5, rel=1e-6)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
@pytest.mark.parametrize("rates", [{"A -> B": "20 * u"}, {"B -> A": "u"}])
def test_a_start_past_a_cap_has_no_value_however_soon_it_could_return(rates, tolerance):
    keys = DRAIN | {"rates": rates, "f": {"all": "(u - 1)**2"}, "initial": [0.4, 0.6]}
    model = mfcp.compile(mfcp.Problem(**keys, constraints={"c": "m[A] <= 0.5"}))
    best = mfcp.plan(model, 0, [0.501, 0.499], tolerance=tolerance)
    assert not best.feasible and best.cost == np.inf
    assert best.constraints["c"]["violation"] == pytest.approx(2e-3, rel=0.05)


@pytest.mark.parametrize(("cap", "true"), [(0.07, 5.05439), (0.08, 3.92258)])
def test_a_step_that_fails_on_a_finer_mesh_loses_nothing(cap, true):
    best = mfcp.plan(variation(model_of("flatten"), ("cap",)).at(np.array([cap])))
    assert best.settled and best.cost == pytest.approx(true, rel=5e-6)
