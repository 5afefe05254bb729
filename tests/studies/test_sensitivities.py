"""dV/dθ from the costates, against central differences of plans."""

import numpy as np
import pytest
from tangled import TANGLED

import mfcp_compiler as mfcp
from mfcp_compiler.codegen.compiled_variation import variation


def differences(model, names, share=2e-3, **options):
    models, found = variation(model, tuple(names)), {}
    for k, name in enumerate(names):
        step = share * models.usual * (np.arange(len(names)) == k)
        below, above = (
            mfcp.plan(models.at(models.usual + side * step), tolerance=3e-8, **options).cost
            for side in (-1, 1)
        )
        found[name] = (above - below) / (2 * step[k])
    return found


@pytest.mark.slow
def test_slopes_pass_through_every_kind_of_derived_number():
    model = mfcp.compile(mfcp.Problem.from_toml(TANGLED))
    found = mfcp.plan(model, sensitivities=True).sensitivities
    names = "span", "rho", "reach", "ill", "delay", "fee", "top"
    assert (found["span"], found["rho"]) == pytest.approx((2 * found["T"], found["discount"] / 2))
    for name, slope in differences(model, names).items():
        assert found[name] == pytest.approx(slope, rel=1e-4), name
    entries = differences(model, ("w[mid]", "wage[0]", "near[old, young]", "most[mid]"))
    chosen = found["w"][2], found["wage"][0], found["near"][0, 1], found["most"][2]
    np.testing.assert_allclose(chosen, list(entries.values()), rtol=1e-4)
    sizes = [abs(x.elasticity) for x in found.ranked]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.slow
def test_a_start_that_is_given_stays_where_it_is():
    model = mfcp.compile(mfcp.load("thermostats", T=0.5))
    follows, stays = (
        mfcp.plan(model, initial=x, sensitivities=True).sensitivities for x in (None, model.initial)
    )
    assert stays["phi"] == pytest.approx(stays["r_off"] / 0.8**2, rel=1e-9)
    assert abs(follows["phi"] - stays["phi"]) > 0.1 * abs(stays["phi"])


@pytest.mark.slow
def test_slopes_within_a_cap_and_in_a_bound_that_has_no_name():
    model = mfcp.compile(mfcp.load("flatten"))
    best = mfcp.plan(model, sensitivities=True)
    for name, slope in differences(model, ("beta", "cap"), share=1e-3).items():
        assert best.sensitivities[name] == pytest.approx(slope, rel=1e-4), name
    assert best.sensitivities["cap"] == pytest.approx(-best.constraints["beds"]["price"], rel=1e-3)


def test_a_constant_cost_has_the_slopes_of_its_closed_form():
    """V = (c + n - 1.5) (1 - exp(-r T)) / r, with the control at its bound 1."""
    keys = {"states": ["A", "B"], "T": 3, "discount": 0.5, "rates": {"A -> B": 1}}
    problem = mfcp.Problem(
        **keys,
        controls={"u": [0, 1]},
        f={"all": "c + u**2 - 2.5 * u + Sum(1, k)"},
        index={"k": "n"},
        parameters={"c": 4, "n": 2},
    )
    found = mfcp.plan(mfcp.compile(problem), sensitivities=True).sensitivities
    rate, fading = 4.5, np.exp(-1.5)
    span = (1 - fading) / 0.5
    true = {"c": span, "T": rate * fading, "discount": rate * (3 * fading - span) / 0.5}
    true |= {"upper[u]": -0.5 * span, "lower[u]": 0}
    assert found.pop("n") is None
    assert found == pytest.approx(true, rel=1e-5)
