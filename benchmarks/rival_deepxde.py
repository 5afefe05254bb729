"""DeepXDE on our equation. It needs its JAX backend for that, which has no L-BFGS: so Adam."""

import contextlib
import os
import sys
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from rivalry import Form, Trial, descend, logged, points
from true_values import value_error

import mfcp_compiler as mfcp

LAYERS = (32, 32, 32)
POINTS = 256
RATES = (3e-3, 1e-2)


def solver(model: mfcp.Model, optimiser: optax.GradientTransformation) -> Any:
    os.environ["DDE_BACKEND"] = "jax"
    dde, form, d = import_module("deepxde"), Form.of(model), model.size
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)

    def equation(x: Array, y: tuple[Array, Any]) -> Array:
        slope = jax.grad(lambda x: y[1](x).sum())(x)
        return jax.vmap(form.residual)(x, slope)[:, None]

    # DeepXDE has no simplex, so the points are handed to it.
    box = dde.geometry.Hypercube(np.zeros(1 + d), np.append(model.horizon, np.ones(d)))
    data = dde.data.PDE(box, equation, [], anchors=next(points(model, POINTS)))
    network = dde.nn.FNN([2 + d, *LAYERS, 1], "tanh", "Glorot normal")
    network.apply_feature_transform(jax.vmap(form.inputs))
    network.apply_output_transform(jax.vmap(form.output))
    solver = dde.Model(data, network)
    solver.compile(optimiser, verbose=0)
    return solver


def attempt(table: str, model: mfcp.Model, name: str, schedule: Any, marks: list[float]) -> Trial:
    with contextlib.redirect_stdout(sys.stderr):
        made = solver(model, optax.adam(schedule))

    def error(params: Any) -> float:
        return value_error(
            table, model, lambda t, m: made.net.apply(params[0], jnp.append(t, m)[None])[0, 0]
        )

    start = made.params, made.opt_state
    passed = list(
        descend(
            lambda state, x: made.train_step(*state, x, None), start, points(model, POINTS), marks
        )
    )
    return Trial(name, passed[-1][1], tuple((spent, error(state[0])) for state, _, spent in passed))


def best(table: str, model: mfcp.Model, seconds: float) -> Trial:
    """A short run counts the steps over which the learning rate is to fall."""
    pilot = attempt(table, model, "", RATES[0], [seconds / 10])
    steps = round(pilot.steps * seconds / pilot.seconds)
    trials = []
    for rate in RATES:
        schedule = optax.cosine_decay_schedule(rate, steps, 1e-3)
        trial = attempt(
            table, model, f"DeepXDE: Adam from {rate:g}", schedule, [seconds / 4, seconds]
        )
        trials.append(logged(table, trial))
    return min(trials, key=lambda trial: trial.error)
