"""A model at other values of its numbers is the one that `--set` would compile."""

import jax
import numpy as np
import pytest
from tangled import TANGLED

import mfcp_compiler as mfcp
from mfcp_compiler.codegen.compiled_variation import variation
from mfcp_compiler.compiler import for_ranges


@pytest.fixture(scope="module")
def model():
    return mfcp.compile(mfcp.Problem.from_toml(TANGLED))


def readings(model):
    m, u = np.arange(1, 7) / 21, np.full(3, 0.3)
    field = model.field(np.float64(1.1), m, u)
    return np.hstack([field.drift, field.cost, model.terminal_cost(m)])


def test_every_number_follows_those_that_it_rests_on(model):
    values = {"span": 1.5, "rho": 0.3, "reach": 1.0, "ill": 0.1, "delay": 0.8, "fee": 0.1, "top": 3}
    models, row = variation(model, tuple(values)), np.array([*values.values()])
    found, true = models.at(row), mfcp.compile(mfcp.Problem.from_toml(TANGLED, **values))
    for name in ("horizon", "discount", "initial", "upper", "jumps"):
        np.testing.assert_allclose(getattr(found, name), getattr(true, name), rtol=1e-12)
    np.testing.assert_allclose(readings(found), readings(true), rtol=1e-12)
    m, u = np.arange(1, 7) / 21, np.full(3, 0.3)
    traced = jax.jit(lambda x: models.traced(x, found).field(np.float64(1.1), m, u).drift)(row)
    np.testing.assert_allclose(traced, readings(true)[:6], rtol=1e-12)


def test_one_entry_is_set_by_its_name_or_its_place(model):
    true = mfcp.compile(mfcp.Problem.from_toml(TANGLED, w=[1, 0.8, 7]))
    for label in ("w[mid]", "w[2]"):
        found = variation(model, (label,)).at(np.array([7.0]))
        np.testing.assert_allclose(readings(found), readings(true), rtol=1e-12)


@pytest.mark.slow
def test_the_plan_at_other_values_is_that_of_a_fresh_compilation():
    models = variation(mfcp.compile(mfcp.load("contact_rate")), ("R_0", "T"))
    models.at(np.array([2.0, 360]))
    found = mfcp.plan(models.at(np.array([2.6, 200])))
    true = mfcp.plan(mfcp.compile(mfcp.load("contact_rate", R_0=2.6, T=200)))
    assert found.cost == pytest.approx(true.cost, rel=3e-6)


def test_a_rule_is_used_only_if_it_holds_on_the_whole_range():
    keys = {"states": 2, "T": 1, "M": 3, "f": "Sum(c * a[j]**2, j)", "g": "m[i]"}
    model = mfcp.compile(mfcp.Problem(**keys, parameters={"b": 2, "c": "b - 1"}))
    concave = variation(for_ranges(model, {"b": [0, 2]}), ("b",)).at(np.zeros(1))
    true = mfcp.compile(mfcp.Problem(**keys, parameters={"c": -1}))
    point = 0.0, np.array([0.6, 0.4]), np.array([0.0, 1.0])
    assert concave.hamiltonian(*point) == pytest.approx(true.hamiltonian(*point))
    stale = variation(model, ("b",)).at(np.zeros(1))
    assert stale.hamiltonian(*point) < true.hamiltonian(*point) - 1


@pytest.mark.parametrize(
    ("problem", "name", "cause"),
    [
        ("supermarket", "B", "fixes the structure"),
        ("supermarket", "n", "fixes the structure"),
        ("poster", "states", "fixes the structure"),
        ("supermarket", "lode", "Did you mean 'load'"),
        ("supermarket", "tail", "is a formula"),
        ("regions", "harm[12]", "has no entry"),
        ("endemic", "T", "is infinite"),
    ],
)
def test_what_cannot_vary_is_refused_by_name(problem, name, cause):
    with pytest.raises(mfcp.ProblemError, match=cause):
        mfcp.load(problem).inputs.select(name)


def test_set_takes_entries_as_a_variation_does(model):
    values = {"w[mid]": 7.0, "wage[1]": 0.5, "near[old, mid]": 2.0, "reach": 1.0}
    found = variation(model, tuple(values)).at(np.array([*values.values()]))
    true = mfcp.compile(mfcp.Problem.from_toml(TANGLED, **values))
    np.testing.assert_allclose(readings(found), readings(true), rtol=1e-12)
    assert not np.allclose(readings(model), readings(true))


def test_a_derived_number_has_slopes_in_both_modes_where_a_root_is_of_0(model):
    models, m, u = variation(model, ("reach",)), np.arange(1, 7) / 21, np.full(3, 0.3)
    like = models.at(np.array([2.0]))

    def drift(x):
        return models.traced(x, like).field(np.float64(1.1), m, u).drift[0]

    def slope(x):
        return jax.jvp(drift, (x,), (np.ones(1),))[1]

    found = jax.jit(jax.value_and_grad(slope))(np.array([2.0]))
    low, middle, high = (readings(models.at(np.array([2 + h])))[0] for h in (-1e-3, 0, 1e-3))
    assert found[0] == pytest.approx((high - low) / 2e-3, rel=1e-5)
    assert found[1] == pytest.approx((high - 2 * middle + low) / 1e-6, rel=1e-4)
