"""The generated module: its size, its safety, and the traps of array code."""

import ast
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brute_force import assert_true_sup

from mfcp_compiler.compiler import compile
from mfcp_compiler.definition import Problem, load
from mfcp_compiler.problem.evaluate import evaluate

pytestmark = pytest.mark.usefixtures("unchecked")

M = np.array([0.1, 0.2, 0.3, 0.4])


def test_the_module_is_the_same_for_any_number_of_states_and_holds_no_matrix():
    small, large = (compile(load("poster", states=d)) for d in (2, 1000))
    assert small.source == large.source
    point = 0.0, np.full(1000, 1e-3), np.zeros(1000)
    assert all(np.size(x) == 1 for x in jax.make_jaxpr(large.hamiltonian)(*point).consts)


def test_a_ring_costs_by_the_edge():
    edges, f = "Mod(j - i, d) == 1", "Sum(a[j]**2 / 2, j) + m[i]"
    model = compile(Problem(states=10_000, T=1, M=5, edges=edges, f=f))
    m, p = np.full(10_000, 1e-4), -np.arange(10_000.0)
    program = jax.jit(model.hamiltonian).lower(0.0, m, p).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e6
    np.testing.assert_allclose(program(0.0, m, p), 0.5 * 0.9999 - 1e-4)


def test_the_emitted_module_runs_on_its_own_with_other_parameters(tmp_path):
    model, path = compile(load("weighted", states=4)), tmp_path / "emitted.py"
    path.write_text(model.source, encoding="utf-8")
    module = runpy.run_path(str(path))
    par = module["Parameters"](**model.arguments)
    z = -np.ones((4, 4))
    a = module["maximiser"](0.0, M, z, par)
    np.testing.assert_array_equal(a, model.maximiser(0.0, M, z))
    np.testing.assert_allclose(module["maximiser"](0.0, M, z, par._replace(c=2 * par.c)), a / 2)
    module["check"](0.0, M, par)
    with pytest.raises(ValueError, match=r"c\[i, j\] > 0"):
        module["check"](0.0, M, par._replace(c=-par.c))


def test_names_that_clash_with_python_or_with_ours_are_ordinary():
    names = ["lambda", "lambda_", "β", "beta", "jnp", "par", "z", "total", "_x", "len", "count"]
    model = compile(
        Problem(
            states=["gain", "é"],
            T=1,
            controls={"controls": [0, 3], "paid": [0, 3], "class": [0, 3]},
            rates={"gain -> é": "controls * m[é] + class", "é -> gain": "paid**2"},
            f={"all": " + ".join(f"{x} * (controls - {n})**2" for n, x in enumerate(names))},
            parameters={name: 1 + n for n, name in enumerate(names)},
        )
    )
    assert_true_sup(model, points=1)
    named = (node.id for node in ast.walk(ast.parse(model.source)) if isinstance(node, ast.Name))
    assert all(name.isascii() for name in named)


@pytest.mark.parametrize(
    "g",
    [
        "2**(-i) + 10**(20 * i)",
        "floor(i / 3) - Mod(-i, 3) / (1 + i) / 2",
        "-(m[i] - 1)**2 - (-2)**i + 1e-7 / (2 * m[i])**1.5",
        "m[Mod(i + 1, d)] + m[d - 1 - i] + m[floor(i / 2)] + m[Min(i + 1, 3)]",
        "Piecewise((m[i + 1], i < d - 1), (-1, True)) + Piecewise((m[i - 1], i > 0), (0, True))",
        "Sum(1, k) + Sum(1, j) + Sum(m[i], j) + Sum(Sum(c[l, k] * m[l], l)**2 * c[k, i], k)",
        "c[i, i] + c[0, i] + m[place[i]] + Sum(c[j, i] * m[j], j)",
        "(m[i] > 0.15 and not i == 2 or i == 0) * Max(m[i], 0.25, m[0]) + Min(1, Max(i, 0.5))",
        "Piecewise((log(m[i] - 0.25), m[i] > 0.25), (sqrt(0.25 - m[i]), True))",
    ],
)
def test_a_printed_formula_has_numpys_value_and_a_finite_slope(g):
    parameters = {"c": np.arange(16.0).reshape(4, 4).tolist(), "place": [2, 0, 3, 3]}
    problem = Problem(states=4, T=1, rates=0, g=g, parameters=parameters)
    model, (cost,) = compile(problem), problem.form.terminal
    expected = evaluate(problem.form, cost.formula, cost.members, m=M)
    np.testing.assert_allclose(jax.jit(model.terminal_costs)(M), expected, rtol=1e-13)
    assert np.isfinite(jax.jit(jax.grad(model.terminal_cost))(M)).all()


@pytest.mark.parametrize("f", ["Sum(a[j] * (log(a[j]) - 1), j)", "sqrt(Sum(a[j]**2, j))"])
def test_a_cost_has_its_limit_and_a_finite_slope_at_zero_control(f):
    model = compile(Problem(states=4, T=1, M=2, f=f))
    cost, slope = jax.value_and_grad(lambda u: model.field(0.0, M, u).cost)(np.zeros((4, 4)))
    assert abs(cost) < 1e-100
    assert np.isfinite(slope).all()


@pytest.mark.parametrize("name", ["weighted", "bike_sharing"])
def test_single_precision_is_kept(name):
    model = compile(load(name))
    m, z = (jnp.zeros(shape, jnp.float32) for shape in (model.size, model.graph.shape))

    def everything(m, z):
        u = model.maximiser(0.0, m, z)
        return u, model.field(0.0, m, u).drift, model.field(0.0, m, u).cost, model.terminal_cost(m)

    assert {x.dtype.name for x in jax.eval_shape(everything, m, z)} == {"float32"}


@pytest.mark.slow
def test_a_module_that_a_released_version_emitted_still_runs():
    """It calls each of the numeric solvers."""
    module = runpy.run_path(str(Path(__file__).parent / "emitted" / "0.1.0.txt"))
    u = module["maximiser"](0.0, np.array([0.4, 0.6]), np.array([-2.5, -4]), module["Parameters"]())
    np.testing.assert_allclose(u, [3, 0.39108198, 3, 0, 0.6, 1.23280891, 1.72401661], atol=1e-5)
