"""What every peer is handed: our Hamiltonian and scales, a form for V, points, and a clock."""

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
from mfcp_compiler.dgm.sampling import draw_starts
from mfcp_compiler.dgm.scales import Scales, survey
from mfcp_compiler.dgm.validity import Inspector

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

    def row(self, table: str) -> str:
        curve = ", ".join(f"{error:.1e} at {seconds:.1f} s" for seconds, error in self.curve)
        return f"| {table} | {self.name} | {self.steps} | {curve} |"


def logged(table: str, trial: Trial) -> Trial:
    print("  tried", trial.row(table), file=sys.stderr, flush=True)
    return trial


@dataclass(frozen=True)
class Form:
    """V = (1 - s) G(m) + s N(t, s, m) at x = (t, m), with s(T) = 0.

    A plain s = T - t misses the thin layer at T.
    """

    model: mfcp.Model
    scales: Scales

    @classmethod
    def of(cls, model: mfcp.Model) -> Form:
        return cls(model, survey(Inspector(model))[0])

    def inputs(self, x: Array) -> Array:
        times = jnp.stack([x[0] / self.model.horizon, self._stretched(x[0])])
        return 2 * jnp.append(times - 0.5, x[1:] - 1 / self.model.size)

    def output(self, x: Array, n: Array) -> Array:
        terminal = self.model.terminal_cost(x[1:])
        return terminal + self._stretched(x[0]) * (self.scales.value * (1 + n) - terminal)

    def residual(self, x: Array, slope: Array) -> Array:
        """-dV/dt + H(t, m, DV), weighted so that the layer at T does not swamp the rest."""
        weight = (self.model.horizon - x[0] + self._layer) ** 0.5
        return (
            weight * (self.model.hamiltonian(x[0], x[1:], slope[1:]) - slope[0]) / self.scales.value
        )

    @property
    def _layer(self) -> float:
        """The time before T in which V leaves G."""
        return 1 / self.scales.fastest

    def _stretched(self, t: Array) -> Array:
        return (self.model.horizon - t) / (self.model.horizon - t + self._layer)


def points(model: mfcp.Model, n: int = POINTS) -> Iterator[np.ndarray]:
    """Rows (t, m), drawn as the starts of our rollouts are."""
    rng, scales = np.random.default_rng(0), Form.of(model).scales
    while True:
        yield np.column_stack(draw_starts(model, scales, rng, n))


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
