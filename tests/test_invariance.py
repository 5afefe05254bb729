"""Small problems drawn from seeds, each beside the same problem said in another way."""

from functools import cache
from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import mfcp_compiler as mfcp
from mfcp_compiler import dgm

SEEDS = range(3)


@cache
def drawn(seed, constant=0.0, cost=1.0, time=1.0, order=(0, 1, 2)):
    """A contagion with two controls. `cost` and `time` are units, and `constant` is added to f."""
    rng = np.random.default_rng(seed)
    spread, cure, waning, price, horizon = np.exp(rng.uniform(-1, 1, 5)) * [2, 0.5, 0.2, 0.5, 3]
    effort = ["u**2", "u", "u**2 + 4 * Max(m[I] - 0.3, 0)"][seed % 3]
    rates = {"S -> I": f"{spread} * (1 - u) * m[I]", "I -> R": f"{cure} + v", "R -> S": waning}
    f = {"I": "1 + v**2", "all": f"{price} * ({effort}) * (1 + (t > {time})) + {constant}"}
    problem = mfcp.Problem(
        states=["SIR"[k] for k in order],
        T=horizon * time,
        controls={"u": [0, 0.8], "v": [0, 1]},
        rates={edge: f"({rate}) / {time}" for edge, rate in rates.items()},
        f={where: f"({term}) * {cost / time}" for where, term in f.items()},
        g={"I": cost},
        initial=dict(zip("SIR", rng.dirichlet([4, 2, 1]), strict=True)),
    )
    return mfcp.compile(problem)


@cache
def best(seed):
    return mfcp.plan(drawn(seed))


def held(u, t, m):
    return u


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_units_a_constant_and_the_order_of_states_change_a_plan_only_as_they_should(seed):
    rng = np.random.default_rng(100 + seed)
    constant, cost, time = 10 ** rng.uniform([0, -4, -3], [6, 6, 4])
    order = tuple(np.roll([0, 1, 2], 1 + seed % 2))
    one, other = best(seed), mfcp.plan(drawn(seed, constant, cost, time, order))
    same = other.cost / cost - constant * drawn(seed).horizon
    assert same == pytest.approx(one.cost, abs=3 * (one.error + other.error / cost) + 1e-6)
    assert other.laws[-1] == pytest.approx(one.laws[-1, order], abs=1e-2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_pays_no_more_than_any_constant_control_at_the_bounds(seed):
    model = drawn(seed)
    for corner in product(*zip(model.lower, model.upper, strict=True)):
        paid = mfcp.simulate(model, Partial(held, jnp.array(corner))).cost
        assert best(seed).cost <= paid + best(seed).error


@pytest.mark.slow
def test_training_finds_the_plan_in_any_units_and_never_beats_it():
    constant, cost, time = 30.0, 1e-3, 50.0
    model, true = drawn(0, constant, cost, time, (2, 0, 1)), best(0)
    phi = dgm.value_function(model, dgm.fit(model, dgm.Settings(steps=800, optimiser="soap")))
    level = constant * drawn(0).horizon
    paid = mfcp.simulate(model, phi.control).cost / cost - level
    assert true.cost - true.error <= paid <= 1.01 * true.cost
    assert phi.value(0.0, model.initial) / cost == pytest.approx(true.cost + level, rel=1e-3)
