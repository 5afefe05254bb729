"""H through `compile`, against the reference table and against brute force on generated costs."""

import json
import random

import jax
import numpy as np
import pytest
import sympy as sp
from hand_models import REFERENCES

from mfcp_compiler.compiler import compile
from mfcp_compiler.definition import Problem
from mfcp_compiler.symbolic.rules import numeric, solve
from mfcp_compiler.symbolic.sup import Candidates, Formula, Objective, Range

CASES = json.loads((REFERENCES / "hamiltonians.json").read_text())
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
a, c, t, z = (sp.Symbol(name, real=True) for name in ("a[j]", "c", "t", "z"))


def state_hamiltonians(model, *points):
    batch = jax.jit(jax.vmap(model.state_hamiltonians), compiler_options=QUICK_TO_COMPILE)
    return np.asarray(batch(*points))


def assert_close(found, expected):
    size = np.maximum(1, np.abs(expected))
    np.testing.assert_allclose(found / size, expected / size, rtol=0, atol=1e-7)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_case(case):
    model = compile(Problem.from_toml(case["toml"]))
    *points, expected = (np.array([x[key] for x in case["points"]], float) for key in "tmpH")
    assert_close(state_hamiltonians(model, *points), expected)
    if case["expect"] == "closed":
        assert {sup.method for sup in model.sups} == {"closed"}


def random_cost(seed):
    """A cost in a[j], t and a parameter c; the bounds; and the value of c."""
    rng = random.Random(seed)

    def number(low, high):
        return sp.Rational(rng.randint(10 * low, 10 * high), 10)

    lower = rng.choice([0, 0, 0, sp.Rational(1, 2), -1])
    upper = lower + number(1, 5)

    def shape():
        x = rng.choice([1, 1, 2, -1, sp.Rational(3, 10)]) * (a - rng.choice([0, number(0, 3)]))
        above = rng.choice([a - lower, upper - a, 2 * (a - lower) + 1])
        q, level = number(1, 4) - sp.Rational(7, 10), number(0, 1)
        return rng.choice(
            [
                *(x, x**2, x**2, x**3, x**4, above**q, abs(x) ** (q + 1), sp.sqrt(above)),
                *(abs(x), sp.Max(x, 0) ** 2, sp.Max(x, x**2), sp.Min(x**2, level), sp.floor(x)),
                sp.Piecewise((x**2 / 2, abs(x) <= 1), (abs(x) - sp.S.Half, True)),
                sp.Piecewise((0, a <= lower), (level + x**2, True)),
                sp.Piecewise((x, a < lower + level + sp.Rational(1, 7)), (2 * x + 1, True)),
                *(above * sp.log(above), sp.log(1 + x**2), 1 / (above + 1), sp.sqrt(1 + x**2)),
                *(sp.exp(x), sp.cosh(x), sp.tanh(x), sp.log(1 + sp.exp(x)), sp.sin(3 * x)),
                sp.exp(-50 * x**2),
            ]
        )

    def term():
        if rng.random() < 0.15:
            wall = rng.choice([a - lower, upper - a])
            return (1 + t) * rng.choice([-sp.log(wall), 1 / wall, (a - lower) / (upper - a)])
        return rng.choice([1, 1, 3, -1, c, c, 1 - t, t - sp.S.Half]) * shape()

    terms = [term() for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    return sp.Add(*terms), sp.S(lower), upper, float(rng.choice([0, -0.7, 0.02, 1.3, 1.3, 40]))


def scorer(cost, weight):
    function = sp.lambdify((a, c, t, z), -z * a - cost, "numpy", dummify=True)

    def score(controls, time, price):
        with np.errstate(all="ignore"):
            return np.nan_to_num(function(controls, weight, time, price), nan=-np.inf)

    return score


def brute_force(score, lower, upper):
    """A fine grid, then finer and finer ones around its best peaks."""
    grid = np.linspace(lower, upper, 4001)
    values = np.pad(score(grid), 1, constant_values=-np.inf)
    peaks = np.flatnonzero((values[1:-1] >= values[:-2]) & (values[1:-1] >= values[2:]))
    centres, best = grid[peaks[np.argsort(-values[peaks + 1])[:8]]], values.max()
    for width in (upper - lower) / 4000 * 0.05 ** np.arange(9):
        finer = np.clip(centres[:, None] + width * np.linspace(-1, 1, 41), lower, upper)
        values = score(finer)
        centres, best = finer[np.arange(len(finer)), values.argmax(axis=1)], max(best, values.max())
    return best


def times_and_prices(seed):
    rng = np.random.default_rng(seed)
    prices = np.array([0, 1, -1, *(rng.normal(size=7) * [1e-5, 0.1, 0.5, 1, 3, 10, 500])])
    return rng.permutation([0, 1, 0.5, *rng.random(7)]), prices


@pytest.mark.parametrize("seed", range(6))
def test_generated_cost_meets_brute_force(seed):
    cost, lower, upper, weight = random_cost(seed)
    problem = Problem(
        states=2,
        T=1,
        f=f"Sum({cost}, j)",
        rates=f"a[j] - ({lower})",
        controls={"a": [float(lower), float(upper)]},
        parameters={"c": weight},
    )
    times, prices = times_and_prices(seed)
    laws, p = np.full((len(times), 2), 0.5), np.outer(prices, [0, 1])
    score = scorer(cost, weight)
    expected = [
        brute_force(lambda x, at=at: score(x, *at), float(lower), float(upper)) + lower * at[1]
        for at in zip(times, prices, strict=True)
    ]
    found = state_hamiltonians(compile(problem), times, laws, p)[:, 0]
    assert_close(found, np.array(expected, float))


@pytest.mark.parametrize("seed", range(100, 160))
def test_rules_are_sound_on_a_generated_cost(seed):
    """With no JAX to compile, many more costs can be tried."""
    cost, lower, upper, weight = random_cost(seed)
    objective = Objective(
        -z * a - cost, a, lower, upper, {c: Range(weight, weight), t: Range(0, 1)}
    )
    answer, score = solve(objective), scorer(cost, weight)
    box = float(lower), float(upper)
    if numeric(objective, "").convex:
        values = score(np.linspace(*box, 1001)[1:-1], 0.8, 0.0)
        assert np.diff(values, 2).max() <= 1e-12 * np.abs(values).max()
    if isinstance(answer, Formula):
        points = [answer.maximiser]
    elif isinstance(answer, Candidates):
        beside = [edge + step for edge in answer.edges for step in (-1e-14, 0, 1e-14)]
        points = [lower, upper, *answer.points, *beside]
    else:
        return
    candidates = sp.lambdify((c, t, z), points, "numpy")
    for at in zip(*times_and_prices(seed), strict=True):
        with np.errstate(all="ignore"):
            controls = np.array(candidates(np.float64(weight), *at), float)
        found = score(np.clip(controls, *box), *at).max()
        assert_close(found, brute_force(lambda x, at=at: score(x, *at), *box))
