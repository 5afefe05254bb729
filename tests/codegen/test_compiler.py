"""From a problem to a Model: its Hamiltonian, its safeguards, and its way to disk and back."""

import json
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy as sp
from brute_force import assert_true_sup

from mfcp_compiler.codegen.compiled_variation import variation
from mfcp_compiler.compiler import compile, restore, store
from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import DenseGraph, SparseGraph
from mfcp_compiler.problem import bundled
from mfcp_compiler.symbolic import rules

M, P = np.array([0.2, 0.5, 0.3]), np.array([1.0, -2.0, 0.5])
FACE = np.array([0.0, 0.6, 0.4])


@cache
def compiled(name, **overrides):
    return compile(load(name, **overrides))


def with_cost(f, **keys):
    return compile(Problem(**{"states": 3, "T": 1, "M": 4, "f": f, **keys}))


@pytest.mark.parametrize("name", sorted({*bundled()} - {"vaccine_priority"}))
def test_a_bundled_problem_has_the_true_sup_in_closed_form(name):
    model = compiled(name)
    assert_true_sup(model)
    assert {sup.method for sup in model.sups} == {"closed"}
    priced_or_open = name in ("lockdown_budget", "dengue")
    shared = priced_or_open or name in ("lockdown", "thermostats", "flatten", "endemic")
    assert (model.shares_controls, bool(model.floor)) == (shared, priced_or_open)


@pytest.mark.parametrize("name", bundled())
def test_a_stored_model_regenerates_the_same_code_without_solving(name, monkeypatch):
    model = compiled(name)
    record, arrays = store(model)
    monkeypatch.delattr(rules, "solve")
    again = restore(json.loads(json.dumps(record, allow_nan=False)), arrays)
    assert again.source == model.source
    np.testing.assert_equal(again.arguments, model.arguments)
    assert store(again)[0] == record


@pytest.mark.parametrize("blocks", [None, [["tuple"]], ["tuple", ["sympify", "1"]], ["tuple", 3]])
def test_damaged_blocks_are_refused(blocks):
    record, arrays = store(compiled("poster"))
    with pytest.raises(ProblemError, match="damaged"):
        restore({**record, "blocks": blocks}, arrays)


def test_blocks_solved_for_other_parameters_are_refused():
    record, _ = store(compiled("crowd_aversion"))
    problem, arrays = load("crowd_aversion", b=-1).to_data()
    with pytest.raises(ProblemError, match="assumes b > 0"):
        restore({**record, "problem": problem}, arrays)


def test_poster_written_as_a_named_problem_has_the_same_hamiltonian(unchecked):
    pairs = [(x, y) for x in "ABC" for y in "ABC" if x != y]
    effort = {x: " + ".join(f"u{x}{y}**2 / 2" for y in "ABC" if y != x) for x in "ABC"}
    named = Problem(
        states=list("ABC"),
        T=1,
        controls={f"u{x}{y}": [0, 20] for x, y in pairs},
        rates={f"{x} -> {y}": f"u{x}{y}" for x, y in pairs},
        f={x: f"{effort[x]} + 2 * m[{x}]" for x in "ABC"},
    )
    ours, poster = compile(named), compiled("poster", states=3)
    for method in ("hamiltonian", "state_hamiltonians", "optimal_rates"):
        found, expected = (getattr(model, method)(0.3, FACE, 9 * P) for model in (ours, poster))
        np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize("name", ["vaccination", "lockdown", "contact_rate"])
def test_under_jit_vmap_and_grad_the_slope_in_p_is_minus_the_drift(name):
    model, prices = compiled(name), np.stack([P, -P])
    slopes = jax.jit(jax.vmap(jax.grad(model.hamiltonian, 2), (None, None, 0)))(0.1, M, prices)
    for p, slope in zip(prices, slopes, strict=True):
        drift = model.field(0.1, M, model.optimal_control(0.1, M, p)).drift
        np.testing.assert_allclose(slope, -drift, atol=1e-13)


def test_a_wrong_closed_form_gives_way_to_the_numeric_sup(monkeypatch):
    solve = rules.solve

    def unclipped(objective):
        return replace(solve(objective), maximiser=-sp.Symbol("z", real=True))

    monkeypatch.setattr(rules, "solve", unclipped)
    model = with_cost("Sum(a[j]**2, j)")
    assert model.sups[0].method == "numeric"
    assert "failed its check" in model.sups[0].reason
    np.testing.assert_allclose(model.optimal_rates(0, M, P)[0], [0, 1.5, 0.25])


def test_an_infinite_sup_is_infinite_only_where_there_is_mass(unchecked):
    model = with_cost("Sum(2 * a[j], j)", M="inf")
    np.testing.assert_array_equal(model.state_hamiltonians(0, M, P), [np.inf, 0, np.inf])
    assert model.hamiltonian(0, M, P) == np.inf
    assert model.hamiltonian(0, np.array([0.0, 1.0, 0.0]), P) == 0


def test_a_failed_certificate_is_an_error_or_under_jit_nan():
    model = replace(compiled("vaccination"), maximiser=lambda t, m, z: jnp.nan * z[:1])
    with pytest.raises(ProblemError, match="certificate"):
        model.hamiltonian(0, M, P)
    assert np.isnan(jax.jit(model.hamiltonian)(0, M, P))


@pytest.mark.parametrize(
    ("cost", "per_head"),
    [
        ("log(m[i])", [np.inf, -np.log(0.6), -np.log(0.4)]),
        ("m[i] * log(m[i])", [0, -0.6 * np.log(0.6), -0.4 * np.log(0.4)]),
        ("1 / sqrt(m[i])", [-np.inf, -(0.6**-0.5), -(0.4**-0.5)]),
        ("Piecewise((log(m[i]), m[i] > 0), (7, True))", [-7, -np.log(0.6), -np.log(0.4)]),
    ],
)
def test_a_cost_that_is_singular_on_a_face_takes_its_limit(cost, per_head, unchecked):
    model, flat = with_cost(f"Sum(a[j]**2, j) + {cost}"), np.zeros(3)
    np.testing.assert_allclose(
        jax.jit(model.state_hamiltonians)(0, FACE, flat), per_head, atol=1e-25
    )
    h, slope = jax.jit(jax.value_and_grad(model.hamiltonian, 1))(0, FACE, flat)
    np.testing.assert_allclose(h, FACE[1:] @ per_head[1:])
    assert not np.isnan(slope).any()


def test_a_jump_into_an_empty_state_at_infinite_cost_is_not_made(unchecked):
    model = with_cost("Sum(a[j]**2 / m[j], j)")
    gains = jax.jit(model.state_hamiltonians)(0, FACE, -P)
    np.testing.assert_allclose(gains, [0, 2.5**2 * 0.4 / 4, 0], atol=1e-25)


def test_a_hamiltonian_that_diverges_on_a_face_is_infinite(unchecked):
    assert jax.jit(with_cost("Sum(a[j]**2, j) + log(m[0])").hamiltonian)(0, FACE, P) == np.inf


def test_graphs_controls_and_jumps_follow_the_problem():
    assert isinstance(compiled("weighted").graph, DenseGraph)
    assert isinstance(compiled("herding").graph, SparseGraph)
    assert compiled("herding").control_labels[:3] == ("a[0->1]", "a[1->0]", "a[1->2]")
    assert compiled("age_groups").control_labels[2] == "alpha[2]"
    assert compiled("thermostats").control_labels == ("up", "down")
    assert compiled("thermostats").jumps == (10, 30)
    poster = compiled("poster", states=3)
    np.testing.assert_array_equal(
        poster.listed_controls(np.arange(9).reshape(3, 3)), [1, 2, 3, 5, 6, 7]
    )
    terms = poster.field(0.0, M, poster.lower).terms
    assert set(terms) == {"Sum(a[j]**2/2, j)", "2*m[i]"}
    bikes = compiled("bike_sharing")
    assert [bool(bikes.domain(np.eye(11)[n])) for n in (7, 8)] == [True, False]


def test_a_model_at_other_values_is_a_pytree_of_them():
    model = variation(compile(load("lockdown")), ("beta",)).at(np.array([0.5]))
    m, p = np.array([0.7, 0.2, 0.1]), np.array([0.3, 0.9, 0.0])
    slopes = jax.jit(jax.grad(lambda model: model.hamiltonian(0.0, m, p)))(model).parameters
    above, below = (compile(load("lockdown", beta=0.5 + h)) for h in (1e-6, -1e-6))
    difference = (above.hamiltonian(0.0, m, p) - below.hamiltonian(0.0, m, p)) / 2e-6
    assert float(slopes["beta"]) == pytest.approx(float(difference), rel=1e-6)
