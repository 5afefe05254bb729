"""A stretch of optimiser steps, as one compiled program."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.gauss_newton import Step, gauss_newton_step
from mfcp_compiler.dgm.networks import Network, ValueFunction, Weights
from mfcp_compiler.dgm.recipe import Recipe
from mfcp_compiler.dgm.rows import Rows, build_rows, relative, row_values
from mfcp_compiler.dgm.sampling import Batch

State = tuple[Weights, Any]
"""The weights, and the optimiser's memory."""


class Control(NamedTuple):
    """What the loop sets for each step."""

    pace: Any  # the share of the learning rate; 0 skips the step
    anchoring: Any  # the trust in the anchors
    typical: Any  # the size of V below which errors count absolutely


class Outcome(NamedTuple):
    """Of each step, on its fresh batch and before the weights move."""

    running: Any
    terminal: Any  # the anchors' part of the loss
    spread: Any  # the mean size of the equation's rows, which one outlier does not sway
    kept: Any
    fit: Any  # (batch,)


class Stepper:
    def __init__(self, network: Network, recipe: Recipe, fastest: float) -> None:
        self.network, self.recipe, self.fastest = network, recipe, fastest
        self.first_order: Any = None
        if recipe.optimiser != "gauss-newton":
            import optax  # slow to import, and the default path does not need it

            adam = recipe.optimiser == "adam"
            self.first_order = optax.scale_by_adam() if adam else optax.identity()

    def initial_memory(self, weights: Weights) -> Any:
        if self.first_order:
            return jax.device_get(self.first_order.init(weights))
        return jax.tree.map(np.zeros_like, weights)

    def stretch(
        self, phi: ValueFunction, memory: Any, batches: Batch, controls: Control
    ) -> tuple[State, Outcome]:
        def step(state: State, given: tuple[Batch, Control]) -> tuple[State, Outcome]:
            return self.step(replace(phi, weights=state[0]), state[1], *given)

        return jax.lax.scan(step, (phi.weights, memory), (batches, controls))

    def step(
        self, phi: ValueFunction, memory: Any, batch: Batch, control: Control
    ) -> tuple[State, Outcome]:
        weights, recipe = phi.weights, self.recipe
        rows, here = build_rows(phi, batch)
        if recipe.flows:
            rows = relative(phi, rows, here, batch.t, self.fastest, control.typical)
        rate = control.pace * recipe.learning_rate
        if self.first_order:
            step = self._descend(weights, memory, rows, rate)
        else:
            step = gauss_newton_step(
                self.network, weights, memory, rows, rate, recipe.anchors, control.anchoring
            )
            # A rejected move must not return as momentum.
            memory = jax.tree.map(lambda x: jnp.where(rate > 0, 0, x), memory)
        running, terminal = self._losses(step.values)
        kept = step.sound & (rate > 0) & (running + terminal >= recipe.tolerance)
        state = jax.tree.map(
            lambda new, old: jnp.where(kept, new, old),
            (step.weights, step.memory),
            (weights, memory),
        )
        spread = jnp.abs(step.values[: recipe.batch]).mean()
        return state, Outcome(running, terminal, spread, kept, here.fit)

    def _descend(self, weights: Weights, memory: Any, rows: Rows, rate: Array) -> Step:
        """A step of SGD or Adam. These climb at times by design, so only a non-finite one fails."""
        values, pull_back = jax.vjp(lambda w: row_values(self.network, w, rows), weights)
        (gradient,) = pull_back(jax.grad(lambda v: sum(self._losses(v)))(values))
        with jax.numpy_dtype_promotion("standard"):  # optax raises floats to integer powers
            move, memory = self.first_order.update(gradient, memory)
        moved = jax.tree.map(lambda w, dw: w - rate * dw, weights, move)
        return Step(values, moved, memory, jnp.isfinite(sum(w.sum() for w in moved.values())))

    def _losses(self, values: Array) -> tuple[Array, Array]:
        n = self.recipe.batch
        if self.recipe.loss == "sup":
            return jnp.abs(values[:n]).max(), jnp.abs(values[n:]).max()
        return jnp.mean(values[:n] ** 2), jnp.mean(values[n:] ** 2)
