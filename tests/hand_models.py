"""Problems written by hand as Models, so that solvers are tested without the compiler."""

from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from mfcp_compiler.model import DenseGraph, Model, SparseGraph

REFERENCES = Path(__file__).parent / "references"


def reference(name):
    """Times (n,), laws (n, d) and true values (n,)."""
    table = np.loadtxt(REFERENCES / f"{name}.csv", delimiter=",", skiprows=1, ndmin=2)
    return table[:, 0], table[:, 1:-1], table[:, -1]


def quadratic(d, *, weight=1.0, crowd=2.0, terminal=lambda m: 10 * m, horizon=1.0, initial=None):
    graph = DenseGraph.complete(d)
    return Model(
        states=tuple(map(str, range(d))),
        graph=graph,
        horizon=horizon,
        lower=np.zeros((d, d)),
        upper=20.0 * graph.present,
        rates=lambda t, m, a: a,
        running_costs=lambda t, m, a: {"move": (weight * a * a / 2).sum(1), "crowd": crowd * m},
        terminal_costs=terminal,
        maximiser=lambda t, m, z: jnp.clip(-z / weight, 0, 20),
        idle=lambda t, m: jnp.zeros((d, d)),
        initial=np.eye(d)[0] if initial is None else np.array(initial),
    )


def poster(d):
    return replace(quadratic(d), classes=[0] * d)


def weighted(d):
    i, j = np.indices((d, d))
    model = quadratic(d, weight=1.0 + (i * i + 3 * j + i * j) % 7)
    return replace(model, classes=np.arange(d) % 7)


def two_opinions():
    x = jnp.array([-1.0, 1.0])
    return quadratic(
        2, crowd=0.0, terminal=lambda m: -x * (x @ m) / 2, horizon=2.0, initial=[0.45, 0.55]
    )


def epidemic(*, bounds, edges, **fields):
    return Model(
        states=("S", "I", "R"),
        graph=SparseGraph(3, *np.array(edges).T),
        lower=np.array(bounds[:1], dtype=float),
        upper=np.array(bounds[1:], dtype=float),
        terminal_costs=jnp.zeros_like,
        **fields,
    )


def vaccination():
    return epidemic(
        bounds=(0, 10),
        edges=[(0, 1), (0, 2), (1, 2)],
        horizon=1.0,
        rates=lambda t, m, u: jnp.array([73 * m[1], u[0], 36.5]),
        running_costs=lambda t, m, u: {"all": jnp.array([u[0] / 2, 36.5, 0.0])},
        maximiser=lambda t, m, z: jnp.where(-z[1:2] > 0.5, 10.0, 0.0),
        idle=lambda t, m: jnp.zeros(1),
        initial=np.array([0.4, 0.4, 0.2]),
    )


def contact_rate():
    return epidemic(
        bounds=(0.05, 0.2),
        edges=[(0, 1), (1, 2)],
        horizon=360.0,
        rates=lambda t, m, b: jnp.array([b[0] * m[1], 0.1]),
        running_costs=lambda t, m, b: {"all": jnp.array([0.2 / b[0] - 1, 30.0, 0.0])},
        maximiser=lambda t, m, z: jnp.clip(
            jnp.sqrt(0.2 / jnp.maximum(m[1] * z[:1], 1e-9)), 0.05, 0.2
        ),
        idle=lambda t, m: jnp.full(1, 0.2),
        initial=np.array([0.99, 0.01, 0.0]),
    )
