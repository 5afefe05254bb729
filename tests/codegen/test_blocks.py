"""However the controls are tied together, the blocks' maximisers make up the joint one."""

import numpy as np
import pytest
from brute_force import assert_true_sup

from mfcp_compiler.compiler import compile
from mfcp_compiler.definition import Problem

pytestmark = pytest.mark.usefixtures("unchecked")

RING = "Mod(j - i, d) == 1 or Mod(i - j, d) == 1"
W = {"w": [1.0, 2.5, 0.5]}


def indexed(f, states=3, **keys):
    return {"states": states, "T": 1, "M": 3, "f": f, **keys}


def named(controls, rates, f, states=("S[k]", "I[k]"), **keys):
    bounds = {name: [0, 2] for name in controls}
    tables = {"controls": bounds, "rates": rates, "f": f, "index": {"k": 3, "l": "k"}}
    return {"states": list(states), "T": 1, **tables, **keys}


def pair(controls, rates, f):
    return named(controls, rates, f, states="AB", index={})


# Each case: the problem, and for each block its method, its number of indices and who owns it.
CASES = {
    "factored": (
        indexed("(1 + m[i]) * (Sum(a[j] * (a[j] + m[j]), j) + 3) / (2 + t)"),
        ["closed 2 owned"],
    ),
    "switch in time": (
        indexed("Piecewise((Sum(a[j]**2, j), t < 0.5), (Sum(a[j] * log(a[j]), j), True))"),
        ["numeric 2 owned"],
    ),
    "square inside a second sum": (
        indexed("Sum(Sum(m[k] * (a[j] - w[k])**2, k), j)", parameters=W),
        ["closed 2 owned"],
    ),
    "kink inside a second sum": (
        indexed("Sum(Sum(m[k] * Abs(a[j] - w[k]), j), k)", parameters=W),
        ["numeric 2 owned"],
    ),
    "rates that are not the control": (
        indexed("Sum(a[j]**2, j)", rates="0.1 + a[j] * m[j] * 2**(-i)"),
        ["closed 2 owned"],
    ),
    "rates that share out an effort": (
        indexed("Sum(a[j]**2, j)", rates="a[j] / (1 + Sum(a[j], j))"),
        ["numeric 1 owned"],
    ),
    "zero weight on the diagonal": (
        indexed("Sum(a[j]**2 * m[j] / Abs(i - j) + log(Abs(i - j)) * m[i], j)"),
        ["closed 2 owned"],
    ),
    "dense with absent edges": (
        indexed("Sum(a[j]**2 / (j - i) + 1, j)", states=4, edges="i < j"),
        ["closed 2 owned"],
    ),
    "ring": (
        indexed("Sum((1 + j) * a[j]**2 * (1 + Sum(Sum(k * m[k] * m[j], j), k)), j)", 9, edges=RING),
        ["closed 2 owned"],
    ),
    "coupled on a star": (
        indexed("Sum(a[j], j)**2 + Sum((1 + j) * a[j]**2, j)", states=8, edges="i == 0 or j == 0"),
        ["numeric 1 owned"],
    ),
    "one state": (indexed("Sum(a[j]**2, j) + m[i]", states=1), ["closed 2 owned"]),
    "no control": ({"states": 3, "T": 1, "rates": "m[j]", "f": "i * m[i]"}, []),
    "shifted family": (
        named(["u[k]"], {"S[k] -> S[k + 1]": "u[k + 1] / (2 - k)"}, {"S[k]": "u[k]**2"}),
        ["closed 1 shared"],
    ),
    "family with a fixed entry": (
        named(["u[k]"], {"S[k] -> I[k]": "u[k]"}, {"S[k]": "u[k]**2", "S[0]": "3 * u[0]"}),
        ["closed 1 owned"],
    ),
    "family around a ring": (
        named(["u[k]"], {"S[k] -> I[k]": "u[Mod(k + 1, 3)] * (1 + k)"}, {"all": "Sum(u[l]**2, l)"}),
        ["closed 1 shared"],
    ),
    "ragged family": (
        named(
            ["u[k, l]"], {"S[k] -> S[l]": "u[l, k] / Abs(k - l)"}, {"S[k]": "Sum(u[l, k]**2, l)"}
        ),
        ["closed 2 owned"],
    ),
    "shared with unlike wishes": (
        named(["u"], {"S[k] -> I[k]": "u * w[k]"}, {"I[k]": "(u - w[k])**2"}, parameters=W),
        ["closed 0 shared"],
    ),
    "shared with unlike exponents": (
        named(["u"], {"S[k] -> I[k]": "u"}, {"I[k]": "exp(w[k] * u)"}, parameters=W),
        ["numeric 0 shared"],
    ),
    "neighbours in a family": (
        named(
            ["u[k]"],
            {"S[k] -> I[k]": "u[k]"},
            {"S[k]": "u[k]**2 + Piecewise(((u[k + 1] - u[k])**2, k < 2), (0, True))"},
        ),
        ["numeric 0 shared"],
    ),
    "families that multiply": (
        named(["u[k]", "v[k]"], {"S[k] -> I[k]": "u[k] * v[k]"}, {"S[k]": "u[k]**2 + v[k]**3"}),
        ["numeric 1 owned"],
    ),
    "budget along the first subscript": (
        named(["u[k, l]"], {"S[k] -> I[l]": "u[l, k]"}, {"S[k]": "Sum((1 + l) * u[l, k], l)**2"}),
        ["numeric 1 owned"],
    ),
    "product that cancels": (
        pair("uv", {"A -> B": "u + v"}, {"A": "(u + v) * (u - v) + 2 * v**2"}),
        ["closed 0 owned"] * 2,
    ),
    "shared controls that multiply": (
        pair("uvw", {"A -> B": "(2 - u) * (2 - v)", "B -> A": "v"}, {"all": "u**2 + v**2"}),
        ["numeric 0 shared", "closed 0 owned"],
    ),
    "control in a jump's cost": (
        pair("u", {"A -> B": "u", "B -> A": "1"}, {"A -> B": "u + 1"}),
        ["closed 0 owned"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_blocks_give_the_true_sup(name):
    keys, expected = CASES[name]
    model = compile(Problem(**keys))
    assert_true_sup(model)
    found = [
        f"{x.method} {len(x.block.indices)} {'shared' if x.block.shared else 'owned'}"
        for x in model.sups
    ]
    assert found == expected
    assert model.shares_controls == any("shared" in block for block in expected)


def test_an_owned_control_is_defined_where_its_state_is_empty():
    model = compile(Problem(**pair("u", {"A -> B": "u"}, {"A": "u**2 / 2"})))
    m, p = np.array([0.0, 1.0]), np.array([1.5, 0.0])
    np.testing.assert_allclose(model.optimal_control(0, m, p), [1.5])
    np.testing.assert_allclose(model.state_hamiltonians(0, m, p), [1.125, 0])


def test_doing_nothing_minimises_the_costs_per_head_and_is_lowest_on_a_tie():
    f = {"A": "(u - 1)**2", "A -> B": "5"}
    model = compile(Problem(**pair("uv", {"A -> B": "u", "B -> A": "v"}, f)))
    np.testing.assert_allclose(model.idle(0.0, np.array([0.0, 1.0])), [1, 0])


def test_a_bound_that_is_infinite_for_some_entries_still_binds_the_others():
    keys = named([], {"S[k] -> I[k]": "u[k]"}, {"S[k]": "u[k]**2 / 2"})
    keys["controls"] = {"u[k]": [0, "Piecewise((inf, k == 0), (k, True))"]}
    model = compile(Problem(**keys))
    u = model.optimal_control(0, np.full(6, 1 / 6), np.array([7.0, 7, 7, 0, 0, 0]))
    np.testing.assert_allclose(u, [7, 1, 2])


@pytest.mark.parametrize(
    ("keys", "has_one"),
    [
        (indexed("Sum(w[j] * a[j]**2, j) + (1 + Sum(a[j], j))**3 / 10", parameters=W), True),
        (indexed("Sum(exp(a[j]), j) + m[i] * Sum(w[j] * a[j]**2, j)**2", parameters=W), True),
        (pair("uv", {"A -> B": "u", "B -> A": "v"}, {"all": "u**2 + exp(u + 2 * v)"}), True),
        (indexed("Sum(a[j], j)**2 + Sum(w[j] * a[j], j)**2", parameters=W), False),
        (indexed("Sum(a[j]**2, j) + Abs(Sum(a[j], j) - 1)"), False),
    ],
)
def test_smooth_controls_with_one_aggregate_are_solved_through_it(keys, has_one):
    model = compile(Problem(**keys))
    assert ("maximise_through_aggregate" in model.source) == has_one
    assert_true_sup(model)
