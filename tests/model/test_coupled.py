"""The coupled sups, against problems that reduce to one dimension."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from mfcp_compiler.model.coupled import (
    maximise_coupled_concave,
    maximise_from_many_starts,
    maximise_through_aggregate,
)

QUICK = {"xla_backend_optimization_level": 0}


def prices(n):
    scales = np.array([0.0, 1e-6, 0.1, 1.0, 1.0, 3.0, 30.0, 3000.0])
    return scales[:, None] * np.random.default_rng(n).normal(size=(len(scales), n))


def sups(solver, cost, z, upper, **options):
    def gain(a):
        return -(z * a).sum(axis=-1) - cost(a)

    a = jax.jit(lambda lower: solver(gain, lower, upper, **options), compiler_options=QUICK)(0 * z)
    assert not ((a < 0) | (a > upper)).any()
    return np.where(np.isinf(a).any(axis=-1), np.inf, gain(a))


def least(function, low, high):
    found = minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-13})
    near = found.x + np.array([-1e-6, 1e-6]) * max(1, abs(found.x))
    shift = minimize_scalar(
        lambda s: function(found.x + s),
        bounds=np.clip(near, low, high) - found.x,
        options={"xatol": 1e-15},
    )
    return min(shift.fun, function(low), function(high))


def quadratic_conjugate(z):
    a = np.clip(-z, 0, 3)
    return np.sum(-z * a - a**2 / 2)


def entropy_conjugate(z):
    log_a = np.minimum(-z, np.log(3))
    return np.sum(np.exp(log_a) * (1 - z - log_a))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    ("own_cost", "conjugate"),
    [
        (lambda a: 0 * a, lambda z: np.sum(3 * np.maximum(-z, 0))),
        (lambda a: a**2 / 2, quadratic_conjugate),
        (lambda a: a * jnp.log(a) - a, entropy_conjugate),
    ],
)
def test_a_squared_total_meets_its_dual(own_cost, conjugate):
    def cost(a):
        return own_cost(a).sum(axis=-1) + a.sum(axis=-1) ** 2 / 2

    z = prices(20)
    dual = [least(lambda y, row=row: conjugate(row + y) + y**2 / 2, 0, 60) for row in z]
    assert_close(sups(maximise_coupled_concave, cost, z, 3.0, certified=True), dual)

    def through_the_total(gain, lower, upper):
        def apart(a, total):
            return -(z * a + own_cost(a)).sum(axis=-1) - total**2 / 2

        return maximise_through_aggregate(apart, lambda a: a.sum(axis=-1), lower, upper)

    assert_close(sups(through_the_total, cost, z, 3.0), dual)


def test_a_kink_across_many_controls_meets_its_dual():
    def cost(a):
        return (a**2).sum(axis=-1) / 2 + 5 * jnp.maximum(a.sum(axis=-1) - 2, 0)

    z = prices(20)
    dual = [least(lambda y, row=row: quadratic_conjugate(row + y) + 2 * y, 0, 5) for row in z]
    assert_close(sups(maximise_coupled_concave, cost, z, 3.0, certified=False), dual)


def test_a_norm_with_no_upper_bound_has_a_sup_of_zero_or_infinity():
    z = prices(3)
    expected = np.where(np.linalg.norm(np.maximum(-z, 0), axis=1) > 1, np.inf, 0.0)
    assert 0 < np.isinf(expected).sum() < len(z)
    found = sups(
        maximise_coupled_concave,
        lambda a: jnp.sqrt((a**2).sum(axis=-1)),
        z,
        np.inf,
        certified=False,
        unbounded=True,
    )
    assert_close(found, expected)


def test_an_open_gap_gives_nan():
    """No tangent plane at a kink is level, so this gap cannot close."""

    def cost(a):
        return jnp.abs(a[..., 0] - 2**0.5) + jnp.abs(a.sum(axis=-1) - 3)

    assert np.isnan(sups(maximise_coupled_concave, cost, np.zeros((1, 2)), 3.0, certified=True))


def test_many_starts_find_the_best_of_many_peaks():
    z = prices(6)
    levels = np.linspace(-40, 40, 200_001)

    def brute(row):
        a = np.clip(-2 * (row[None] + levels[:, None]), 0, 4)
        return np.max(-a @ row - (a**2).sum(axis=1) / 4 - np.cos(3 * a.sum(axis=1)))

    def cost(a):
        return (a**2).sum(axis=-1) / 4 + jnp.cos(3 * a.sum(axis=-1))

    found = sups(maximise_from_many_starts, cost, z, 4.0)
    assert (found >= np.array([brute(row) for row in z]) - 1e-9).all()
