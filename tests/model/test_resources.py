"""The sup within shared resources, against SciPy's solver and the checks of `mfcp check`."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import mfcp_compiler as mfcp
from mfcp_compiler import testing
from mfcp_compiler.equations import hjb
from mfcp_compiler.presentation import as_latex, as_text

WARDS = {
    "states": ["S[k]", "R"],
    "T": 2,
    "index": {"k": 3},
    "controls": {"v[k]": [0, 1]},
    "rates": {"S[k] -> R": "v[k]"},
    "f": {"S[k]": "(1 + k) * v[k]**2"},
}
LINE = {"states": 3, "T": 1, "M": 2, "f": "Sum(a[j]**2, j)", "edges": "Abs(i - j) == 1"}
DOSES = "Sum(v[k] * m[S[k]], k) <= 0.1"
CASES = {
    "priced": (WARDS, {"doses": DOSES, "floor[k]": "v[k] >= 0.2 * m[S[k]]"}, True),
    "tied": (WARDS | {"f": {}}, {"doses": DOSES}, True),
    "equal": (WARDS, {"staff": "Sum(v[k], k) == 1"}, True),
    "two": (WARDS, {"doses": DOSES, "staff": "Sum(v[k], k) <= 0.5"}, False),
    "edges": (LINE, {"out[i]": "Sum(a[j], j) <= 0.5", "road[i, j]": "a[j] * m[i] <= 0.1"}, True),
    "all edges": (LINE, {"fleet": "Sum(m[i] * Sum(a[j], j), i) <= 0.2"}, True),
}


def compiled(name):
    keys, constraints, _ = CASES[name]
    return mfcp.compile(mfcp.Problem(**keys, constraints=constraints))


def least(model, m, p):
    """Of F + drift . p over the feasible controls."""
    slots, shape = model.control_slots, model.lower.shape

    @jax.jit
    def both(x):
        u = jax.numpy.zeros(model.lower.size).at[slots].set(x).reshape(shape)
        field = model.field(0.0, m, u)
        return field.cost + field.drift @ p, -model.constraints.excess(*model.sides(0.0, m, u))

    bounds = np.column_stack([model.lower.ravel()[slots], model.upper.ravel()[slots]])
    kept = {"type": "eq" if model.constraints.equal.all() else "ineq", "fun": lambda x: both(x)[1]}
    found = minimize(
        lambda x: float(both(x)[0]), bounds.mean(axis=1), bounds=bounds, constraints=kept, tol=1e-13
    )
    return found.fun


@pytest.mark.parametrize("name", CASES)
def test_the_sup_and_its_slope_in_m_are_those_over_the_feasible_set(name):
    model, rng = compiled(name), np.random.default_rng(3)
    assert (model.resource_rule.owners is not None) == CASES[name][2]
    assert {sup.method for sup in model.sups} == {"closed"}
    hamiltonian = jax.jit(lambda m, p: model.hamiltonian(0.0, m, p))
    m, p = rng.dirichlet(np.full(model.size, 4.0)), np.array([3.0, 4, 4, 0])[-model.size :]
    assert hamiltonian(m, p) == pytest.approx(-least(model, m, p), abs=1e-7)
    step = 1e-4 * rng.normal(size=model.size)
    adjoint = jax.jit(lambda m: hjb.adjoint(model, 0.0, m, model.optimal_control(0.0, m, p), p))(m)
    change = (hamiltonian(m + step, p) - hamiltonian(m - step, p)) / 2
    assert -adjoint @ step == pytest.approx(float(change), rel=1e-3)


def test_the_closed_form_is_shown_with_its_multiplier():
    model = compiled("priced")
    assert "lambda[doses]" in as_text(model).partition("v[k]* =")[2]
    assert r"\lambda" in as_latex(model)


def test_check_passes_the_sup_and_fails_one_that_wastes_or_overuses_a_resource():
    model = compiled("tied")
    claims = [x for x in testing.PROPERTIES if "admissible" in x.name or "resources" in x.name]
    testing.assert_holds(testing.Subject(model), *claims, examples=15)
    for factor, failure in ((0.9, "but the control"), (1.1, "breaks 'doses'")):
        wrong = replace(model, maximiser=lambda *x, c=factor: (c * model.maximiser(*x)).clip(0, 1))
        subject, point = testing.Subject(model.problem, wrong), np.array([0.3, 0.3, 0.3, 0.1])
        with pytest.raises(AssertionError, match=failure):
            claims[factor > 1](subject, testing.Point(0.0, point, np.array([3.0, 4, 5, 0])))


def test_no_proof_takes_an_open_mass_to_be_at_most_1():
    """Above a mass of 2 this cost is concave, and the best control is a bound."""
    keys = {"states": ["A"], "T": 1, "controls": {"u": [0, 1]}, "initial": [5]}
    problem = mfcp.Problem(**keys, rates={"A ->": "u", "-> A": 3}, f={"A": "(2 - m[A]) * u**2"})
    model = mfcp.compile(problem)
    assert model.hamiltonian(0, [5.0], [-1.0]) == pytest.approx(5 * (3 - 1) + 3)
    testing.assert_holds(testing.Subject(model), testing.PROPERTIES[0], examples=15)
