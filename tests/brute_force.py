"""A problem's gain by NumPy from its lowered form, and its sup by search over all controls."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from mfcp_compiler.problem.evaluate import evaluate


def true_gain(model, t, m, z, u):
    """-sum_e m_i Q_e z_e - F, sharing no code with the printer."""
    form = model.problem.form
    listed = model.graph.listed if model.edge_controls else np.ravel
    controls = {name: np.asarray(listed(x)) for name, x in model.name_controls(u).items()}

    def flux(state, formula, members):
        weighted = formula if state is None else state * formula
        return evaluate(form, weighted, members, t=t, m=m, controls=controls)

    moved = np.concatenate([[], *(flux(x.mover, x.rate, x.members) for x in form.edges)])
    paid = sum(flux(x.state, x.formula, x.members).sum() for x in form.running)
    return -moved @ np.asarray(model.graph.listed(z)) - paid


def assert_true_sup(model, points=2):
    """At random prices, the printed gain is the true one and no search beats the maximiser."""
    rng, graph = np.random.default_rng(0), model.graph
    lower, upper = np.maximum(model.lower, -9), np.minimum(model.upper, 9)

    @jax.jit
    @jax.value_and_grad
    def loss(u, t, m, z):
        return jnp.sum(graph.fluxes(m, model.rates(t, m, u)) * z) + model.field(t, m, u).cost

    def search(start, point):
        def flat(x):
            value, slope = loss(x.reshape(start.shape), *point)
            return float(value), np.ravel(slope)

        bounds = np.c_[lower.ravel(), upper.ravel()]
        return -minimize(flat, start.ravel(), jac=True, bounds=bounds, options={"maxfun": 60}).fun

    for scale in np.geomspace(0.5, 8, points):
        t, m = rng.uniform(0, model.end), rng.dirichlet(np.ones(model.size))
        point = t, m, scale * rng.normal(size=graph.shape)
        best = np.asarray(model.control_at_prices(*point))
        assert np.all((model.lower <= best) & (best <= model.upper))
        starts = [rng.uniform(lower, upper) for _ in range(4)]
        for u in (best, starts[0]):
            value, slope = loss(u, *point)
            np.testing.assert_allclose(-value, true_gain(model, *point, u), rtol=1e-11, atol=1e-12)
            assert np.isfinite(slope).all()
        if best.size:
            found = max(search(start, point) for start in (best, *starts))
            assert true_gain(model, *point, best) >= found - 1e-7 * max(1, abs(found))
