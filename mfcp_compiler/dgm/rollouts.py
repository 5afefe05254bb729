"""Rough flows of the current feedback, and the cost still to come along them.

That cost is phi plus the discounted integral of the residual. So its error is a share of the
residual, not of V, and a loose Adams-Bashforth scheme with one evaluation a step is enough. For
the same reason a flow may stop short of T. No step is ever retried, so the work is bounded.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.equation import Local, evaluate
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.model import Model

TOLERANCE = 0.01
"""The mass that one step may misplace."""
FEWEST_STEPS = 16


class Paths(NamedTuple):
    """Arrays (flows, nodes). Times are NaN past a flow's last node."""

    t: Any
    m: Any  # (flows, nodes, d)
    value: Any
    residual: Any
    fit: Any


class _Front(NamedTuple):
    """Where each flow is, and its last step: the length, the drift, and how fast mass moved."""

    t: Array
    m: Array
    step: Array
    drift: Array
    speed: Array
    done: Array


def follow(phi: ValueFunction, t: Array, m: Array, *, fastest: float, nodes: int) -> Paths:
    model = phi.network.model
    longest = jnp.minimum((model.horizon - t) / FEWEST_STEPS, 0.5 / (model.discount + 1e-300))

    def advance(state: tuple[Array, _Front, Paths]) -> tuple[Array, _Front, Paths]:
        k, front, paths = state
        here = evaluate(phi, front.t, front.m)
        now = jnp.where(front.done, jnp.nan, front.t)
        node = Paths(now, front.m, here.value, here.residual, here.fit)
        paths = jax.tree.map(lambda path, x: path.at[k].set(x), paths, node)
        return k + 1, _step(model, front, here, fastest, longest), paths

    def going(state: tuple[Array, _Front, Paths]) -> Array:
        return (state[0] < nodes) & ~state[1].done.all()

    blank, zero = jnp.full((nodes, len(t)), jnp.nan), jnp.zeros_like(t)
    paths = Paths(blank, jnp.zeros((nodes, *m.shape)), blank, blank, blank > 0)
    front = _Front(t, m, zero, jnp.zeros_like(m), zero, zero > 0)
    paths = jax.lax.while_loop(going, advance, (jnp.array(0), front, paths))[2]
    return jax.tree.map(lambda x: x.swapaxes(0, 1), paths)


def _step(model: Model, front: _Front, here: Local, fastest: float, longest: Array) -> _Front:
    last = front.step[:, None]
    bend = jnp.where(last > 0, (here.drift - front.drift) / last, 0)
    curvature = jnp.abs(bend).sum(axis=1) + 1e-300
    of_thin_states = jnp.max(jnp.abs(bend) / (front.m + 0.03 / model.size), axis=1) / 10
    accurate = jnp.sqrt(2 * TOLERANCE / jnp.maximum(curvature, of_thin_states))
    stable = 0.7 * (front.speed + 1e-4 / model.horizon) / curvature
    step = jnp.minimum(jnp.minimum(accurate, stable), 2 * front.step)
    step = jnp.minimum(jnp.maximum(step, 0.1 / fastest), longest)
    ends = np.array([*model.jumps, model.horizon])[None]
    end = jnp.min(jnp.where(ends > front.t[:, None], ends, model.horizon), axis=1)
    step = jnp.minimum(step, (end - front.t) / 2 + 0.3 / fastest)  # V has a layer before each end
    t = jnp.minimum(front.t + step, end)
    h = (t - front.t)[:, None]
    m = jnp.maximum(front.m + h * here.drift + h * h / 2 * bend, front.m / 8)
    done = front.done | (front.t >= model.horizon) | ~jnp.isfinite(here.residual)
    m = jnp.where(done[:, None], front.m, m / m.sum(axis=1, keepdims=True))
    speed = jnp.abs(m - front.m).sum(axis=1) / (h[:, 0] + 1e-300)
    return _Front(t, m, h[:, 0], here.drift, speed, done)


def costs_to_come(paths: Paths, discount: float) -> np.ndarray:
    """The feedback's cost from each node on, (flows, nodes)."""
    h = np.nan_to_num(np.diff(paths.t, axis=1))
    residual = np.where(np.isfinite(paths.residual), paths.residual, 0)
    fade = np.exp(-discount * h)
    gains = h / 2 * (residual[:, :-1] + fade * residual[:, 1:])
    gap = np.zeros_like(residual)
    for k in reversed(range(np.isfinite(paths.t).sum(axis=1).max() - 1)):
        gap[:, k] = gains[:, k] + fade[:, k] * gap[:, k + 1]
    return paths.value + gap
