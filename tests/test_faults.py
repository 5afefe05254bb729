"""Small problems that invite a wrong answer, each against its true value."""

from dataclasses import dataclass

import hand_models
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler import dgm
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.planning.guesses import replayed
from mfcp_compiler.verify.feedback import feedback
from mfcp_compiler.verify.measurement import verify

PEAK = {"t": [0, 99, 100, 101, 365], "values": [0, 0, 1, 0, 0], "interp": "linear"}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resigned:
    """Does nothing, and knows what that costs."""

    def value(self, t, m):
        return 10.0 * (m[1] < 0.97).astype(float)

    def control(self, t, m):
        return jnp.zeros(1)


def compiled(**keys):
    return mfcp.compile(mfcp.Problem(**keys))


def vaccinating(rate, **keys):
    costs = {"f": {"all": "1e9 * u**2"}, "g": {"S": 1}, "controls": {"u": [0, 0.001]}}
    return compiled(states=["S", "V"], T=365, rates={"S -> V": f"u + {rate}"}, **costs, **keys)


def epidemic(infection, **keys):
    return compiled(
        states=["S", "I", "R"],
        controls={"u": [0, 0.5]},
        rates={"S -> I": infection, "I -> R": 0.25},
        **{"initial": {"S": 0.99, "I": 0.01}} | keys,
    )


@pytest.mark.parametrize(
    ("rate", "keys"),
    [
        ("campaign", {"parameters": {"campaign": PEAK}}),
        ("50 * (Abs(t - 100) < 0.01)", {}),
        ("100 * Max(0, 1 - 100 * Abs(t - 100))", {}),
        ("100 * exp(-pi * (100 * (t - 100))**2)", {}),
        ("100 * 2**(-pi / log(2) * (100 * (t - 100))**2)", {}),
        ("100 * Abs(cos(sqrt(2e4 * pi / n) * (t - 100)))**n", {"parameters": {"n": 1e9}}),
    ],
)
def test_a_short_pulse_is_not_stepped_over(rate, keys):
    model = vaccinating(rate, **keys)
    assert mfcp.simulate(model, model.idle).cost == pytest.approx(1 / np.e, rel=1e-6)
    assert mfcp.plan(model).cost == pytest.approx(1 / np.e, rel=1e-5)


def test_one_busy_day_is_paid_for():
    costs = {"all": "0.1 + 100 * c"}
    model = compiled(states=["A", "B"], T=365, rates={"A -> B": 1}, f=costs, parameters={"c": PEAK})
    for result in (mfcp.simulate(model, model.idle), mfcp.plan(model)):
        assert result.cost == pytest.approx(136.5, rel=1e-8)


@pytest.mark.parametrize("window", ["14.342 <= t < 34.342", "14.342 < t <= 34.342"])
def test_a_window_costs_the_same_whichever_end_it_holds(window):
    best = mfcp.plan(epidemic(f"0.5 * (1 - u * ({window})) * m[I]", T=134.342, f={"S -> I": 1}))
    assert best.settled
    assert best.cost == pytest.approx(0.59794507, rel=3e-6)


def basins(beta):
    return compiled(
        states=["Well[k]", "Ill[k]"],
        T=25,
        index={"k": 8, "l": "k"},
        controls={"treat[k]": [0, 1.5]},
        rates={
            "Well[k] -> Ill[k]": f"0.002 + {beta} * Sum(exp(-Abs(k - l) / 2) * m[Ill[l]], l)",
            "Ill[k] -> Well[k]": "0.1 + treat[k]",
        },
        f={"Ill[k]": "1 + 2 * treat[k]**2"},
        initial={"Well[k]": "0.3 / 8", "Ill[k]": "0.7 / 8"},
    )


def test_two_coarse_meshes_that_agree_by_chance_do_not_end_a_search():
    best = mfcp.plan(basins(4.2))
    assert best.settled and best.cost == pytest.approx(14.905846, rel=3e-6)


def test_full_effort_is_found_beyond_the_basin_of_doing_little():
    model = basins(3.8)
    full = mfcp.simulate(model, lambda t, m: model.upper).cost
    best = mfcp.plan(model)
    assert best.cost <= full < 9.8224
    assert best.other_costs == pytest.approx([21.29], abs=0.01)


@pytest.mark.slow
def test_a_fine_with_no_slope_still_pulls():
    model = compiled(
        states=["A", "B"],
        T=1,
        controls={"u": [0, 10]},
        rates={"A -> B": "u"},
        f={"A": "u**2 / 2"},
        g={"all": "10 * (m[B] < 0.97)"},
    )
    best, true = mfcp.plan(model), 2 * (1 - np.sqrt(0.03)) ** 2
    assert abs(best.cost - true) <= best.error < 1e-3
    assert not verify(model, Resigned(), seconds=7).accepted


@pytest.mark.slow
def test_a_flow_is_held_just_under_a_capacity():
    model = compiled(
        states=["S", "I", "R"],
        T=60,
        controls={"u": [0, 0.8]},
        rates={"S -> I": "0.5 * (1 - u) * m[I]", "I -> R": 0.25},
        f={"all": "u + 10 * (m[I] > 0.08)"},
        initial={"S": 0.99, "I": 0.01},
    )
    best = mfcp.plan(model)
    assert best.cost < 3.933
    assert best.laws[:, 1].max() == pytest.approx(0.08, abs=1e-4)


@pytest.mark.parametrize("width", [0.001, 0.02])
@pytest.mark.slow
def test_a_narrow_band_in_the_law_is_paid_for(width):
    costs = {"New": "u**2", "Old": 1, "all": f"50 * (Abs(m[Old] - 0.5) < {width})"}
    rates = {"Old -> New": 0.5, "New -> Trial": "u"}
    model = compiled(
        states=["Old", "Trial", "New"], T=4, controls={"u": [0, 2]}, rates=rates, f=costs
    )
    true = 2 - 2 / np.e**2 + 100 * np.log((0.5 + width) / (0.5 - width))
    assert mfcp.simulate(model, model.idle).cost == pytest.approx(true, rel=1e-6)
    best = mfcp.plan(model)
    assert abs(best.cost - true) < min(best.error, 1e-4)


def test_a_trace_grows_as_fast_in_a_coarse_plan_as_in_a_flow():
    keys = {"controls": {"u": [0, 1]}, "f": {"S": "30 * u**2", "I": 1}, "T": 12}
    rates, initial = {"S -> I": "4 * m[I]", "S -> R": "u", "I -> R": 0.5}, {"S": 1, "I": 1e-12}
    model = compiled(states=["S", "I", "R"], rates=rates, initial=initial, **keys)
    idle = mfcp.simulate(model, model.idle)
    assert replayed(model, 0, model.initial, idle, 8, 0.2).sweep.cost == pytest.approx(
        idle.cost, rel=1e-3
    )


@pytest.mark.slow
def test_a_root_that_is_steep_at_the_start_is_no_stall():
    model = compiled(
        states=["S", "I", "R"],
        T=10,
        controls={"u": [0, 1]},
        rates={"S -> I": "(1 - u) * m[I]**0.9 + 0.01 * (t >= 2)", "I -> R": 0.3},
        f={"I": 1, "all": "u**2"},
    )
    best = mfcp.plan(model)
    assert best.settled
    assert best.cost == pytest.approx(1.7007, abs=5e-5)


@pytest.mark.slow
def test_a_crowd_is_brought_onto_its_target():
    best = mfcp.plan(mfcp.compile(mfcp.load("herding")))
    assert abs(best.cost - 4.675647) < min(1e-3, best.error)


@pytest.mark.slow
def test_a_rate_that_empties_a_state_and_goes_on_is_refused():
    keys = {"controls": {"u": [0, 0.05]}, "rates": {"S -> V": "u / m[S]"}, "f": {"S": 1}}
    model = compiled(states=["S", "V"], T=30, **keys)
    with pytest.raises(mfcp.ProblemError, match=r"S -> V is infinite at t = 2\d"):
        mfcp.simulate(model, lambda t, m: model.upper)
    for command in (mfcp.plan, mfcp.train):
        with pytest.raises(mfcp.ProblemError, match="S -> V is infinite at t = "):
            command(model)


def trained(model, steps):
    return dgm.value_function(model, dgm.fit(model, dgm.Settings(steps=steps, optimiser="soap")))


@pytest.mark.slow
def test_one_busy_day_is_learned():
    costs = {"all": "0.1 + 100 * c"}
    keys = {"rates": {"A -> B": 0.01}, "f": costs, "parameters": {"c": PEAK}}
    model = compiled(states=["A", "B"], T=365, **keys)
    run = dgm.fit(model, dgm.Settings(steps=300, batch=64, optimiser="gauss-newton"))
    assert dgm.value_function(model, run).value(0.0, model.initial) == pytest.approx(136.5, 1e-2)


@pytest.mark.slow
def test_an_epidemic_is_learned_from_one_case_in_a_billion():
    costs = {"S -> I": 1, "all": "0.02 * u**2"}
    model = epidemic("0.5 * (1 - u) * m[I]", T=100, f=costs, initial={"S": 1 - 1e-6, "I": 1e-6})
    phi = trained(model, 2000)
    values = [phi.value(0.0, np.array([1 - sick, sick, 0])) for sick in (1e-9, 0)]
    assert values == pytest.approx([0.08504, 0], abs=2e-3)


@pytest.mark.slow
def test_a_year_of_hourly_prices_is_learned():
    hours = np.arange(8760)
    prices = 1 + 0.6 * np.sin(np.pi * hours / 12) + np.random.default_rng(0).normal(0, 0.2, 8760)
    model = compiled(
        states=["Empty", "Full"],
        T=8760,
        controls={"buy": [0, 1]},
        rates={"Empty -> Full": "buy", "Full -> Empty": 0.15},
        f={"Empty": "1 + price * buy + buy**2"},
        parameters={"price": {"t": hours, "values": prices, "interp": "step"}},
    )
    extra = 0.0  # what an empty store costs more than a full one
    true = 0.0
    for price in prices.repeat(50)[::-1]:
        buy = min(max((extra - price) / 2, 0), 1)
        true += 0.15 * extra / 50
        extra += (1 + (price - extra) * buy + buy**2 - 0.15 * extra) / 50
    phi = trained(model, 2400)
    assert phi.value(0.0, np.array([0.0, 1])) == pytest.approx(true, rel=2e-2)
    flow = follow(model, feedback(phi), 0.0, [0, 1], tolerance=1e-4)
    assert flow.cost == pytest.approx(true, rel=2e-3)


@pytest.mark.slow
def test_a_difference_that_shows_only_in_a_corner_is_kept_and_sought_out():
    f = "Sum(a[j]**2 / 2, j) + 2 * m[i] + 500 * Max(Min(m[2], m[3]) - 0.2, 0)"
    model = compiled(states=8, T=1, M=20, f=f, g="10 * m[i]")
    assert len({model.classes[k] for k in (0, 2, 3)}) == 3
    larger = compiled(states=20, T=1, M=20, f=f, g="10 * m[i]")
    assert mfcp.plan(larger, initial={2: 0.5, 3: 0.5}).cost == pytest.approx(2.023, abs=2e-3)
    blind = trained(hand_models.poster(8), 200)
    verdict = verify(model, blind, seconds=0)
    assert verdict.worst_error > 0.3
    assert min(verdict.worst_point["m"][2:4]) > 0.2


def test_a_last_look_at_a_plan_keeps_what_its_meshes_extrapolate_to():
    best = mfcp.plan(mfcp.compile(mfcp.load("contact_rate", gamma=0.0999)), tolerance=2e-8)
    assert best.cost == pytest.approx(201.35837, abs=1e-4)
