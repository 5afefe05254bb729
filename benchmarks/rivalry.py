"""What every peer is handed: our Hamiltonian, a form for V, points, and a clock."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import mfcp_compiler as mfcp

POINTS = 1000


@dataclass(frozen=True)
class Trial:
    name: str
    steps: int
    curve: tuple[tuple[float, float], ...]
    """Seconds and the value error, ending with the whole run's."""

    @property
    def seconds(self) -> float:
        return self.curve[-1][0]

    @property
    def error(self) -> float:
        return self.curve[-1][1]

    def row(self, size: int) -> str:
        curve = ", ".join(f"{error:.1e} at {seconds:.1f} s" for seconds, error in self.curve)
        return f"| {size} | {self.name} | {self.steps} | {curve} |"


def logged(model: mfcp.Model, trial: Trial) -> Trial:
    print("  tried", trial.row(model.size), file=sys.stderr, flush=True)
    return trial


@dataclass(frozen=True)
class Form:
    """V = (1 - s) G(m) + s N(t, s, m) at x = (t, m), with s(T) = 0.

    A plain s = T - t misses the thin layer at T.
    """

    model: mfcp.Model

    def inputs(self, x: Array) -> Array:
        times = jnp.stack([x[0] / self.model.horizon, self._stretched(x[0])])
        return 2 * jnp.append(times - 0.5, x[1:] - 1 / self.model.size)

    def output(self, x: Array, n: Array) -> Array:
        scale = self.model.terminal_cost(jnp.full(self.model.size, 1 / self.model.size))
        terminal = self.model.terminal_cost(x[1:])
        return terminal + self._stretched(x[0]) * (scale * (1 + n) - terminal)

    def residual(self, x: Array, slope: Array) -> Array:
        """-dV/dt + H(t, m, DV), weighted so that the layer at T does not swamp the rest."""
        weight = (self.model.horizon - x[0] + self._layer) ** 0.5
        return weight * (self.model.hamiltonian(x[0], x[1:], slope[1:]) - slope[0])

    @property
    def _layer(self) -> float:
        """The time before T in which V leaves G: half of what a state needs to empty."""
        return 1 / (2 * self.model.upper.max() * (self.model.size - 1))

    def _stretched(self, t: Array) -> Array:
        return (self.model.horizon - t) / (self.model.horizon - t + self._layer)


def points(model: mfcp.Model, n: int = POINTS) -> Iterator[np.ndarray]:
    """Rows (t, m), spread as ours are, but for the flows: peers have no such thing.

    Laws are uniform, towards faces and vertices, or towards the centre; half the times are near T.
    """
    rng, d = np.random.default_rng(0), model.size
    while True:
        power = np.where(rng.random(n) < 0.5, 1.0, (6.0 * d) ** rng.random(n))
        logits = power[:, None] * np.log(rng.exponential(size=(n, d)))
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        m = weights / weights.sum(axis=1, keepdims=True)
        m += np.clip(rng.uniform(-2, 1, (n, 1)), 0, 1) ** 0.5 * (1 / d - m)
        left = rng.random(n) ** rng.choice([1, 3], n)
        yield np.column_stack([model.horizon * (1 - left), m])


def descend(
    step: Callable[[Any, Any], Any], state: Any, batches: Iterator[Any], marks: list[float]
) -> Iterator[tuple[Any, int, float]]:
    """The state, steps and seconds as each mark is passed. Compiling and sampling are not timed."""
    state = jax.tree.map(np.asarray, state)
    step = jax.jit(step).lower(state, next(batches)).compile()
    steps, spent = 0, 0.0
    for mark in marks:
        while spent < mark:
            batch = next(batches)
            began = time.perf_counter()
            state = jax.block_until_ready(step(state, batch))
            steps, spent = steps + 1, spent + time.perf_counter() - began
        yield state, steps, spent
