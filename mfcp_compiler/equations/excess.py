"""How the excess of a constraint moves, and what the controls can do about it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model

MOST_LAG = 3


class Probes(NamedTuple):
    """Points at which a property of the formulas is tried. Each law stands twice in a row."""

    t: np.ndarray
    m: np.ndarray
    u: np.ndarray

    @classmethod
    def of(cls, model: Model) -> Probes:
        rng, box = np.random.default_rng(0), model.control_set
        m = np.vstack([model.state_space.draw(rng, 24, kind) for kind in ("uniform", "vertex")])
        u = [box.sample(rng.random(box.lower.shape).round(k % 2 * 9)) for k in range(2 * len(m))]
        return cls((model.end * rng.random(len(m))).repeat(2), m.repeat(2, axis=0), np.array(u))


def excess_of(model: Model, rows: np.ndarray, t: Array | float, m: Array) -> Array:
    """Of caps or targets, as shares of their sizes."""
    if not len(rows):
        return m[:0]
    sides = model.sides(jnp.asarray(t, float), m, jnp.asarray(model.control_set.sample(0.5)))
    return (model.constraints.excess(*sides) / model.constraint_sizes)[rows]


def along(model: Model, function: Callable, t: Array, m: Array, u: Array) -> tuple[Array, Array]:
    """A function of (t, m), and how fast it rises under the control u."""
    t = jnp.asarray(t, float)
    return jax.jvp(function, (t, m), (jnp.ones_like(t), model.field(t, m, u).drift))


def lags(model: Model, probes: Probes) -> list[int]:
    """For each cap, how many of its derivatives in time hold no control, up to `MOST_LAG`."""
    caps, middle = model.constraints.rows("cap"), jnp.asarray(model.control_set.sample(0.5))
    found, function = np.zeros(len(caps), int), partial(excess_of, model, caps)
    for depth in range(MOST_LAG):
        if not (found == depth).any():
            break
        rises = _rises(model, function, probes)
        found += np.isclose(rises[::2], rises[1::2], rtol=1e-9, atol=0).all(0) & (found == depth)
        function = partial(_rise, model, function, u=middle)
    return found.tolist()


def lasting_targets(model: Model, probes: Probes) -> list[int]:
    """The rows of those whose excess never falls, as that of a toll of deaths."""
    rows = model.constraints.rows("target")
    if not len(rows := rows[~model.constraints.equal[rows]]):
        return []
    rises = _rises(model, lambda t, m: excess_of(model, rows, model.end, m), probes)
    return rows[rises.min(axis=0) >= -1e-12 / model.end].tolist()


def stoppable_budgets(model: Model, probes: Probes) -> list[int]:
    """The rows of those whose spending can be stopped. One that can be won back is refused."""
    constraints = model.constraints
    if not len(rows := constraints.rows("budget")):
        return []

    def spending(t: Array, m: Array, u: Array) -> tuple[Array, Array]:
        least, dear = u, jnp.full(len(rows), 1e30)
        if model.budget_maximiser:
            least = model.budget_maximiser(t, model.lifted(m), jnp.zeros(model.graph.shape), dear)
        return model.sides(t, m, u)[0][rows], model.sides(t, m, least)[0][rows]

    tried, least = jax.jit(jax.vmap(spending))(*probes)
    small = 1e-12 * model.allowances / model.end
    for row in rows[(np.min(tried, axis=0) < -small) | (model.allowances <= 0)]:
        raise ProblemError(
            f"train needs the budget '{constraints.names[row]}' to be above 0, and what it "
            "integrates never to be negative. Add a constant c to that, and c * T to the bound."
        )
    stops = (np.max(least, axis=0) <= small) & (np.take(constraints.signs, rows) == "<=")
    return rows[stops].tolist()


def _rise(model: Model, function: Callable, t: Array, m: Array, u: Array) -> Array:
    return along(model, function, t, m, u)[1]


def _rises(model: Model, function: Callable, probes: Probes) -> np.ndarray:
    return np.asarray(jax.jit(jax.vmap(partial(_rise, model, function)))(*probes))
