"""A plain network fitted to values and costates along optimal flows from `plan`.

This is the method of Nakamura-Zimmerer, Gong and Kang (2021). The time for its data is counted.
"""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from rivalry import Form, Trial, descend, logged, points
from true_values import value_error

import mfcp_compiler as mfcp
from mfcp_compiler.equations.hjb import adjoint
from mfcp_compiler.model.batches import on_threads, padded
from mfcp_compiler.planning.plan import Effort, Plan, plan

EFFORT = Effort(guesses=1, cells=16, meshes=2, iterations=60)
DATA_SHARE = 0.7
LAYERS = (64, 64, 64)
RATES = (3e-3, 1e-2)
CELLS, PARTS = 64, 8


def plans(model: mfcp.Model, seconds: float) -> list[Plan]:
    """On both cores. The first two compile, and are not timed."""

    def from_start(x: np.ndarray) -> Plan:
        return plan(model, x[0], x[1:], tolerance=1e-3, effort=EFFORT)

    starts = points(model, 8)
    found = list(on_threads(from_start, next(starts)[:2]))
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        found += on_threads(from_start, next(starts))
    return [x for x in found if 0 < len(x.controls) <= CELLS]


def labelled(model: mfcp.Model, found: list[Plan]) -> tuple[np.ndarray, ...]:
    """Points (t, m) at the plans' nodes, with the cost to come and the costate there."""

    def back(carry: tuple[Array, Array], cell: tuple) -> tuple[tuple, tuple]:
        first, last, m, after, u = cell

        def slopes(share: Array, p: Array) -> tuple[Array, Array]:
            t, law = last + share * (first - last), after + share * (m - after)
            return model.field(t, law, u).cost, adjoint(model, t, law, u, p)

        def part(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            (value, p), h = state, (last - first) / PARTS
            cost, slope = slopes((k + 0.5) / PARTS, p + h / 2 * slopes(k / PARTS, p)[1])
            return value * model.fading(h) + h * cost, p + h * slope

        carry = jax.lax.fori_loop(0, PARTS, part, carry)
        return carry, carry

    @jax.jit
    def along(t: Array, m: Array, u: Array) -> tuple[Array, Array]:
        end = jax.value_and_grad(model.terminal_cost)(m[-1])
        return jax.lax.scan(back, end, (t[:-1], t[1:], m[:-1], m[1:], u), reverse=True)[1]

    rows = []
    for x in found:
        nodes = padded(x.times, CELLS + 1), padded(x.laws, CELLS + 1), padded(x.controls, CELLS)
        value, p = (np.asarray(y)[: len(x.controls)] for y in along(*nodes))
        rows.append((np.column_stack([x.times, x.laws])[:-1], value * x.cost / value[0], p))
    return tuple(np.concatenate(column) for column in zip(*rows, strict=True))


def best(table: str, model: mfcp.Model, seconds: float) -> Trial:
    form, rng, space = Form.of(model), np.random.default_rng(0), model.state_space
    data = labelled(model, plans(model, DATA_SHARE * seconds))
    typical, left = np.median(np.abs(data[1])), (1 - DATA_SHARE) * seconds
    sizes = (2 + model.size, *LAYERS, 1)
    start = [(rng.normal(size=(a, b)) / a**0.5 * (b > 1), np.zeros(b)) for a, b in pairwise(sizes)]

    def value(weights: list, x: Array) -> Array:
        h = form.inputs(x)
        for matrix, bias in weights[:-1]:
            h = jax.nn.silu(h @ matrix + bias)
        return form.output(x, (h @ weights[-1][0] + weights[-1][1])[0])

    def error(weights: list, x: Array, true: Array, p: Array) -> Array:
        claimed, slope = jax.value_and_grad(value, 1)(weights, x)
        mass, size = x[1:] + 0.3 * space.even, jnp.abs(true) + typical
        mass /= 1 + (space.centred(p, x[1:]) / (2 * size)) ** 2
        return (
            4 * (claimed - true) ** 2 + mass @ space.centred(slope[1:] - p, mass) ** 2
        ) / size**2

    def batches() -> Iterator[tuple]:
        while True:
            rows = rng.integers(len(data[0]), size=256)
            yield tuple(column[rows] for column in data)

    def attempt(rate: Any, limit: float) -> tuple[list, int, float]:
        adam = optax.adam(rate)

        def step(state: tuple, batch: tuple) -> tuple:
            slope = jax.grad(lambda w: jax.vmap(error, (None, 0, 0, 0))(w, *batch).mean())(state[0])
            move, memory = adam.update(slope, state[1])
            return optax.apply_updates(state[0], move), memory

        ((state, steps, spent),) = descend(step, (start, adam.init(start)), batches(), [limit])
        return state[0], steps, spent

    count, trials = 10 * attempt(RATES[0], left / 10)[1], []
    for rate in RATES:
        weights, steps, spent = attempt(optax.cosine_decay_schedule(rate, count, 1e-3), left)
        found = value_error(table, model, lambda t, m, w=weights: value(w, jnp.append(t, m)))
        name = f"a fit to {len(data[0])} nodes of plans: Adam from {rate:g}"
        trials.append(logged(table, Trial(name, steps, ((seconds - left + spent, found),))))
    return min(trials, key=lambda trial: trial.error)
