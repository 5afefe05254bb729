"""True values are from closed forms, and from the tables in tests/references/README.md."""

from functools import cache

import hand_models
import numpy as np
import pytest
from hand_models import REFERENCES
from scipy.integrate import solve_ivp

import mfcp_compiler as mfcp
from mfcp_compiler.games.equilibria import equilibria
from mfcp_compiler.games.exploitability import Strategy, outcome_of
from mfcp_compiler.games.mixing import Mixture
from mfcp_compiler.model.monotonicity import monotonicity
from mfcp_compiler.tables import read_reference

CROWD = "-x[i] * Sum(x[k] * m[k], k)"


@cache
def bundled(name, **overrides):
    return mfcp.compile(mfcp.load(name, **overrides))


def compiled(**keys):
    return mfcp.compile(mfcp.Problem(**keys))


def only(model, m=None, **options):
    [found] = equilibria(model, 0.0, np.array(model.initial if m is None else m), 3e-6, **options)
    assert found.proved
    return found


@pytest.mark.parametrize(
    ("start", "cost", "optimum", "until"),
    [
        ([0.4, 0.4, 0.2], 0.6822968, 0.6816711, 0.024651),
        ([0.9, 0.01, 0.09], 0.4711043, 0.3412112, 0.028427),
        ([0.67, 0.01, 0.32], 0.3417382, 0.1874723, 0),
    ],
)
def test_selfish_agents_stop_vaccinating_early(start, cost, optimum, until):
    found = mfcp.equilibrium(bundled("vaccination"), initial=start)
    assert (found.cost, found.optimal_cost) == pytest.approx((cost, optimum), rel=3e-6)
    assert found.price_of_anarchy == pytest.approx(cost / optimum, rel=1e-5)
    assert found.exploitability <= 1e-6 * found.cost
    assert found.mixing < 0.01
    assert np.diff(found.times) @ found.controls[:, 0] / 10 == pytest.approx(until, abs=3e-6)


def test_the_contact_rate_of_selfish_agents():
    assert only(bundled("contact_rate")).cost == pytest.approx(212.2133, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "states"), [("crowd_game", 2), ("crowd_game", 15), ("rivals", 10)]
)
def test_u_is_that_of_the_table(name, states):
    model = bundled(name, states=states)
    t, m, values = read_reference(
        REFERENCES / f"{name}_{states}.csv", model.states, 1, by_state=True
    )
    for row in range(2):
        [found] = equilibria(model, t[row], m[row], 3e-6, anchors=1)
        assert found.values == pytest.approx(values[row], abs=1e-6 * values[row].max())


def test_all_three_equilibria_are_found_and_one_is_unstable():
    found = mfcp.equilibrium(bundled("two_opinions", g=CROWD), initial=[0.25, 0.75])
    opinions = [x.final @ [-1, 1] for x in found.equilibria]
    assert opinions == pytest.approx([0.9396926, -0.7660444, -0.1736482], abs=1e-6)
    assert found.cost == min(x.cost for x in found.equilibria)
    assert found.price_of_anarchy is None
    assert found.excess_cost > 0


def test_a_game_that_best_replies_circle_in():
    """Each state chases the next. Its equilibrium spirals in on the even law."""
    chase = "10 * (m[Mod(i + 1, 3)] - m[Mod(i + 2, 3)]) + 3 * m[i]"
    model = compiled(states=3, T=8, M=10, f=f"Sum(a[j]**2 / 2, j) + {chase}")
    assert only(model, anchors=1).final == pytest.approx([1 / 3] * 3, abs=1e-6)


@pytest.mark.parametrize("price", ["a[j]", "sqrt(a[j])"])
@pytest.mark.slow
def test_agents_mix_to_track_a_moving_balance(price):
    """While they move from 0 to 1 and are indifferent, m[0] + t / 5 = m[1], so m[0]' = -1 / 10."""
    model = compiled(
        states=2, T=3, M=1, f=f"Sum({price}, j) / 20 + m[i] + (i == 0) * t / 5", initial=[0.5, 0.5]
    )
    found = only(model, anchors=1)
    within = (found.times[:-1] > 0.5) & (found.times[:-1] < 1.5)
    assert found.laws[:-1][within, 0] == pytest.approx(
        0.5 - found.times[:-1][within] / 10, abs=1e-4
    )
    assert found.controls[within, 0, 1] * found.laws[:-1][within, 0] == pytest.approx(0.1, rel=0.05)
    assert found.mixing > 1 / 3
    assert found.values[0] - found.values[1] == pytest.approx(1 / 20, abs=1e-5)


@pytest.mark.slow
def test_a_game_of_many_states_is_the_optimum_of_its_potential():
    keys = {
        "states": 40,
        "T": 1,
        "M": 20,
        "g": "m[i] * {}",
        "f": "Sum(a[j]**2 / 2, j) + sin(i) + m[i] * {}",
    }
    game, potential = (
        compiled(**{k: x.format(share) if isinstance(x, str) else x for k, x in keys.items()})
        for share in (2, 1)
    )
    found, best = only(game, anchors=1), mfcp.plan(potential, tolerance=1e-5)
    assert found.final == pytest.approx(best.laws[-1], abs=2e-4)


def test_an_open_population_with_no_horizon():
    """One who leaves at the rate u pays (1 + u^2 / 2) / (r + u), whatever the others do."""
    model = compiled(
        states=["inside"],
        T=np.inf,
        discount=0.5,
        controls={"u": [0, 5]},
        rates={"-> inside": 2, "inside ->": "u"},
        f={"all": 1, "inside": "u**2 / 2"},
        initial=[3],
    )
    found, value = only(model, anchors=1), (0.25 + 2) ** 0.5 - 0.5
    assert (found.cost, found.social_cost) == pytest.approx((3 * value, 7 * value), rel=1e-5)


def test_exploitability_is_the_difference_of_two_costs():
    model, nodes = bundled("vaccination"), np.linspace(0, 1, 201) ** 2
    never = Strategy.held(Mixture.of_all(model), nodes, np.zeros((200, 1)))
    found = outcome_of(model, model.initial, never)
    law = solve_ivp(
        lambda t, m: [-73 * m[0] * m[1], (73 * m[0] - 36.5) * m[1]],
        (0, 1), [0.4, 0.4], rtol=1e-11, atol=1e-14, dense_output=True,
    ).sol  # fmt: skip

    def back(t, u):
        return [-73 * law(t)[1] * (u[1] - u[0]) - min(0, 10 * (0.5 - u[0])), 36.5 * (u[1] - 1)]

    least = solve_ivp(back, (1, 0), [0, 0], rtol=1e-10, atol=1e-12, max_step=1e-2).y[:, -1]
    assert found.terms.sum() == pytest.approx(0.7016950, abs=1e-7)
    assert found.exploitability == pytest.approx(0.7016950 - 0.4 * least.sum(), rel=1e-4)


@pytest.mark.parametrize("name", ["vaccination", "contact_rate"])
@pytest.mark.slow
def test_tolls_make_the_optimum_an_equilibrium(name):
    """The tolls go back into the file as series, and that game is solved afresh."""
    problem, found = mfcp.load(name), mfcp.equilibrium(bundled(name), tolls=True)
    tolls, keys = found.tolls, dict(problem.keys)
    assert tolls.exploitability < 1e-5 * found.cost
    times = np.unique(np.append(tolls.times[:: len(tolls.times) // 150], tolls.times[-1]))
    charges = [np.interp(times, tolls.times, x) for x in tolls.running.T]
    series = {
        f"on_{k}": {"t": times, "values": x, "interp": "linear"}
        for k, x in zip("SIR", charges, strict=True)
    }
    keys["f"] = {k: f"{keys['f'].get(k, 0)} + on_{k}" for k in "SIR"}
    keys["g"] = dict(zip("SIR", tolls.terminal.tolist(), strict=True))
    tolled = only(compiled(**keys | {"parameters": keys["parameters"] | series}), anchors=1)
    apart = np.abs(found.final - found.optimum.laws[-1]).max()
    assert tolled.final == pytest.approx(found.optimum.laws[-1], abs=apart / 50)


@pytest.mark.slow
def test_a_toll_is_what_an_agent_adds_to_the_crowding():
    found = mfcp.equilibrium(bundled("poster"), tolls=True)
    assert found.tolls.terminal == pytest.approx(10 * found.optimum.laws[-1], rel=1e-4)
    assert found.tolls.running[0] == pytest.approx([2, 0], abs=1e-9)


def test_with_no_time_left_u_is_g():
    found = mfcp.equilibrium(bundled("poster"), 1.0, [0.7, 0.3], tolls=True)
    assert (found.proved, *found.values) == pytest.approx((True, 7, 3))


def test_a_cost_with_no_value_in_a_state_that_stays_empty_is_refused():
    keys = {"states": ["A", "B"], "T": 1, "rates": {"A -> B": 1}, "f": {"A": "log(m[A])", "B": 1}}
    model = compiled(**keys)
    with pytest.raises(mfcp.ProblemError, match="least cost is not finite"):
        mfcp.equilibrium(model, initial=[0, 1])
    assert mfcp.equilibrium(model, initial=[1, 0]).cost == pytest.approx(3 / np.e - 1, rel=1e-5)


def test_a_search_that_runs_out_of_time_claims_nothing():
    found = mfcp.equilibrium(bundled("contact_rate"), seconds=1e-3)
    assert not found.proved
    assert found.exploitability > 1


@pytest.mark.slow
def test_a_sweep_gives_the_price_of_anarchy():
    rows = mfcp.sweep(bundled("contact_rate"), {"r_I": [0, 30]}, game=True).table
    assert (rows[0]["cost"], rows[0]["excess_cost"]) == pytest.approx((0, 0), abs=1e-6)
    assert rows[1]["price_of_anarchy"] == pytest.approx(212.2133 / 201.1603, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "overrides", "named"),
    [
        ("lockdown", {}, "shared control 'u'.*of its own"),
        ("flatten", {}, "constraint 'beds'.*price"),
        (
            "vaccination",
            {"f": {"S": "c_V * u", "I": "c_I", "total": "m[I]**2"}},
            "`total`.*per head",
        ),
        ("poster", {"states": 1001}, "at most 1000 states"),
    ],
)
def test_what_belongs_to_no_agent_is_refused(name, overrides, named):
    model = mfcp.compile(mfcp.Problem(**mfcp.load(name).keys | overrides))
    for ask in (
        mfcp.equilibrium,
        lambda x: mfcp.train(x, game=True),
        lambda x: mfcp.check(x, game=True),
    ):
        with pytest.raises(mfcp.ProblemError, match=named):
            ask(model)


@pytest.mark.parametrize(
    ("name", "overrides", "broken"),
    [
        ("rivals", {}, []),
        ("two_opinions", {}, ["terminal"]),
        ("vaccination", {}, ["rates"]),
        ("poster", {"f": "Sum(a[j]**2 * (1 + m[j]), j)", "g": 0}, ["prices"]),
        (
            "poster",
            {"states": 20, "f": "Sum(a[j]**2, j) + m[i] * (1 - 1.2 * (i == 7))"},
            ["running"],
        ),
    ],
)
def test_monotonicity_names_the_condition_that_fails(name, overrides, broken):
    found = monotonicity(bundled(name, **overrides))._asdict()
    assert [key for key, x in found.items() if x][:1] == broken


@pytest.mark.slow
def test_a_hand_written_model_is_a_game_too():
    model = hand_models.vaccination()
    assert only(model, anchors=1).cost == pytest.approx(0.6822968, rel=3e-6)
