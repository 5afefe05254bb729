"""What formulas mean: each lowered form is evaluated and compared with plain NumPy."""

import tracemalloc

import numpy as np
import pytest
import sympy as sp

from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem.evaluate import evaluate

M = np.array([0.2, 0.3, 0.5])
A = np.array([[0, 1, 2], [3, 0, 4], [5, 6, 0]], dtype=float)
OFF = ~np.eye(3, dtype=bool)
K = np.arange(3)


def running(form, t=0.5, m=M, controls=None):
    controls = controls or {"a": A[OFF]}
    return [evaluate(form, c.formula, c.members, t=t, m=m, controls=controls) for c in form.running]


def indexed(f, **keys):
    return Problem(**{"states": 3, "T": 2, "M": 7, "f": f} | keys).form


def named(**keys):
    return Problem(**{"states": ["S", "I", "R"], "T": 1, "rates": {"S -> I": 1}} | keys).form


def pairs(form):
    ends = [
        [evaluate(form, form.position(end), edge.members) for end in (edge.source, edge.target)]
        for edge in form.edges
    ]
    return np.hstack(ends).T.astype(int).tolist()


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        ("Sum(a[j]^2/2, j)", (A**2 / 2).sum(1)),
        ("-2^2 + 2^-1 + 2^3^2", 508.5),
        ("Sum(m[j], j)", 1 - M),
        ("Sum(m[j], (j, 0, d - 1))", 1 - M),
        ("Sum(a[j], (j, 1, 2))", A[:, 1:].sum(1)),
        ("Sum(m[k], k)", 1),
        ("Sum(1, j) + Sum(10, k)", 32),
        ("Sum(m[k], (k, 0, i))", M.cumsum()),
        ("Sum(k * m[l], k, l)", 3),
        ("m[i] * Sum(m[i]**2, i)", M * (M @ M)),
        ("Sum(a[j] * Sum(a[j], j), j)", A.sum(1) ** 2),
        ("2**(-i) + T + M + d + t", 0.5**K + 12.5),
        ("m[Mod(i + 1, d)]", np.roll(M, -1)),
        ("Piecewise((m[i + 1], i < d - 1), (0, True))", [0.3, 0.5, 0]),
        ("Piecewise((0, i == 0), (m[i - 1], True))", [0, 0.2, 0.3]),
        ("(0 < i < 2) + 2 * (not i == 0 and t > 0)", [0, 3, 2]),
        ("Piecewise((1, (i > 0) * m[i] > 0.4), (0, True))", [0, 0, 1]),
        ("max(i, 1, t) + abs(-i) + floor(i / 2) + i % 2", [1, 3, 5]),
        ("3 × m[i]²\n − 1 ÷ 4", 3 * M**2 - 0.25),
        ("tan(t + pi / 2) + Abs(exp(sqrt(t)))", np.tan(0.5 + np.pi / 2) + np.exp(0.5**0.5)),
    ],
)
def test_formulas(f, expected):
    np.testing.assert_allclose(running(indexed(f))[0], expected)


@pytest.mark.parametrize("name", ["S", "E", "I", "N", "beta", "lambda", "e", "d", "β", "pi", "ℌ"])
def test_a_declared_name_wins(name):
    assert running(indexed(f"{name} + 1", parameters={name: 4}))[0].tolist() == [5, 5, 5]


def test_parameters_in_any_order_and_shape():
    parameters = {"c[i, j]": "w[i] / Abs(i - j)", "w": ["2 * x", 3, "x**2"], "x": "T"}
    (cost,) = running(indexed("Sum(c[i, j] * a[j], j)", parameters=parameters))
    np.testing.assert_allclose(cost, [4 * (1 + 1), 3 * (3 + 4), 4 * (2.5 + 6)])


def test_a_definition_is_substituted_without_capture():
    define = {"Z[k]": "Sum(W[k, l] * m[l], l)", "own": "m[i]"}
    form = indexed("own * Sum(Z[l], l)", define=define, parameters={"W": A})
    np.testing.assert_allclose(running(form)[0], M * (A @ M).sum())


def test_states_by_name():
    form = indexed(
        'm[B] + m["far away"] * (i == A) + c[B]',
        states=["A", "B", "far away"],
        parameters={"c": [0, 10, 0]},
        edges=["A -> B", "far away → A", "A -> B"],
    )
    np.testing.assert_allclose(running(form)[0], [10.8, 10.3, 10.3])
    assert pairs(form) == [[0, 1], [2, 0]]


@pytest.mark.parametrize(
    ("edges", "holds"),
    [
        ("Abs(i - j) == 1", lambda i, j: abs(i - j) == 1),
        ("j == i + 2", lambda i, j: j == i + 2),
        ("Mod(j - i, d) == 1", lambda i, j: (j - i) % 5 == 1),
        ("Mod(i + 1, d) == j or j == 0", lambda i, j: (i + 1) % 5 == j or j == 0),
        ("i + j == 4", lambda i, j: i + j == 4),
        ("True", lambda i, j: True),
    ],
)
def test_edges_and_sums_over_them(edges, holds):
    form = indexed("Sum(a[j] * j, j)", states=5, edges=edges)
    expected = [[i, j] for i in range(5) for j in range(5) if i != j and holds(i, j)]
    assert pairs(form) == expected
    a, (source, target) = np.arange(len(expected)), np.transpose(expected)
    np.testing.assert_allclose(
        running(form, controls={"a": a})[0], np.bincount(source, a * target, 5)
    )


@pytest.mark.parametrize("edges", ["Mod(j - i, d) == 1", "Mod(i + 1, d) == j"])
def test_a_large_ring_costs_by_the_edge(edges):
    tracemalloc.start()
    form = load("weighted", states=10_000, edges=edges).form
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(form.edges[0].members) == 10_000
    assert peak < 30e6


def test_formulas_are_not_expanded_over_the_states():
    small, large = (load("weighted", states=d).form for d in (2, 1000))
    assert (small.running[0].formula, small.edges[0].rate) == (
        large.running[0].formula,
        large.edges[0].rate,
    )


def test_families_keep_their_order_and_drop_edges_that_leave():
    form = named(
        states=["X[k, l]", "T"],
        index={"k": 2, "l": "k"},
        rates={"X[k, l] -> X[l, k]": 1, "X[k, 1] -> X[k + 1, 0]": 1, "X[1, 1] -> T": "m[T]"},
        initial={"X[k, l]": "1 / 8", "X[0, l]": "1 / 4"},
    )
    assert form.states == ("X[0,0]", "X[0,1]", "X[1,0]", "X[1,1]", "T")
    assert pairs(form) == [[1, 2], [2, 1], [1, 2], [3, 4]]
    assert form.initial.tolist() == [3 / 8, 3 / 8, 1 / 8, 1 / 8, 0]


def test_a_cost_per_jump_meets_edges_however_its_key_is_indexed():
    form = named(
        states=["Q[n]"],
        index={"n": 4, "p": "n"},
        rates={"Q[n] -> Q[n + 1]": "n + 1", "Q[1] -> Q[2]": 10},
        f={"Q[p - 1] -> Q[p]": "p", "Q[2] -> Q[3]": 5},
    )
    assert [cost.tolist() for cost in running(form, controls={"u": []})] == [[1, 4, 9], [20], [15]]
    assert [str(cost.state) for cost in form.running] == ["m[Q[n]]", "m[Q[1]]", "m[Q[n]]"]


def test_a_series_is_right_continuous_and_holds_its_ends():
    data = {"t": [0.5, 1, 1.5], "values": [1, 3, 3]}
    parameters = {"x": data | {"interp": "step"}, "y": data | {"interp": "linear"}, "z": "10 * y"}
    form = indexed("x + z", parameters=parameters)
    assert [running(form, t)[0][0] for t in (0, 0.75, 1, 2)] == [11, 21, 33, 33]
    assert form.jumps == (0.5, 1)


@pytest.mark.parametrize(
    ("f", "jumps"),
    [
        ("Piecewise((1, t < 0.3), (2, t <= 1.7), (3, True))", (0.3, 1.7)),
        ("t >= (i + 1) / 2", (0.5, 1, 1.5)),
        ("Mod(t, 0.75) + floor(t)", (0.75, 1, 1.5)),
        ("(t > m[i]) + Abs(t - 1)", (1,)),
        ("Max(m[i], t, 1.25) + Min(2 * t, 1)", (0.5, 1.25)),
        ("sin(40 * t) + exp(-t) + 1 / (1 + t)", ()),
    ],
)
def test_the_times_at_which_a_formula_jumps(f, jumps):
    assert indexed(f).jumps == pytest.approx(jumps, abs=1e-15)


@pytest.mark.parametrize(
    "window",
    [
        "Abs(t - 0.7001) < 1e-5",
        "(t - 0.7001)**2 <= 1e-10",
        "t**2 - 1.4002 * t + 0.49014001 < 1e-10",
        "exp(-((t - 0.7001) / 1e-5)**2) > exp(-1)",
        "Mod(t - 0.70009, 3) < 2e-5",
        "cos(t - 0.7001) > cos(1e-5)",
    ],
)
def test_a_narrow_window_is_found_however_it_is_spelled(window):
    jumps = np.array(indexed(window).jumps)
    assert np.abs(jumps[:, None] - [[0.70009, 0.70011]]).min(axis=0) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("f", ["Mod(t, 2e-4) < 1e-4", "sin(pi * 1e4 * t) > 0"])
def test_every_switch_of_a_fast_cycle_is_found(f):
    assert indexed(f).jumps == pytest.approx(1e-4 * np.arange(1, 20_000), abs=1e-12)


def test_each_member_of_a_large_family_has_its_own_switch():
    assert len(indexed("t >= (i + 1) / 2000", states=3000, edges="j == i + 1").jumps) == 3000


def test_switches_without_end_are_refused():
    with pytest.raises(ProblemError, match="more than 100,000 times"):
        indexed("floor(1e9 * t)")


def test_g_is_read_at_the_horizon():
    form = indexed(0, g="t * m[i]")
    np.testing.assert_allclose(
        evaluate(form, form.terminal[0].formula, form.terminal[0].members, m=M), 2 * M
    )


@pytest.mark.parametrize("assumed", [{}, {"real": True}, {"positive": True}])
def test_sympy_input_means_what_text_means(assumed):
    d, lam, t = sp.Symbol("d", integer=True), sp.Symbol("lambda", **assumed), sp.Symbol("t")
    a, m = sp.IndexedBase("a", **assumed), sp.IndexedBase("m", shape=(d,), **assumed)
    i, j, k = sp.Idx("i", d), sp.Idx("j", d), sp.Symbol("k", integer=True)
    f = (
        sp.Sum(lam * a[j] ** sp.Rational(3, 2) + sp.Max(a[j], 0.1), j)
        + sp.Sum(m[k] * sp.KroneckerDelta(i, k), (k, 0, d - 1)) * sp.E
        + sp.Piecewise((sp.pi, sp.Eq(i, 0) | ((t > 1) & (m[i] < 1))), (sp.Heaviside(t), True))
    )
    form = indexed(f, parameters={lam: sp.Rational(1, 3)}, M=sp.oo, edges=sp.Ne(i, j))
    expected = (OFF * (A**1.5 / 3 + np.maximum(A, 0.1))).sum(1) + M * np.e + [np.pi, 1, 1]
    np.testing.assert_allclose(running(form)[0], expected, rtol=1e-14)
    assert form.controls[0].upper is sp.oo
