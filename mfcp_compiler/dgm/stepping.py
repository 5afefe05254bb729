"""A chunk of optimiser steps, as one compiled program."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from mfcp_compiler.dgm.networks import ValueFunction, Weights
from mfcp_compiler.model.candidates import choose


class Schedule(NamedTuple):
    """What the loop sets for each step."""

    rate: Any  # 0 skips the step
    targets: Any  # the weight of the targets' rows, beside the equation's
    gains: Any  # the units of the layers that give V and its level, over the first guess at V
    seed: Any

    def unit(self, layer: str) -> Any:
        return self.gains.get(layer, jnp.ones_like(self.rate))


class Step(NamedTuple):
    """The losses are those on the step's fresh batch, before the weights moved."""

    weights: Weights
    memory: Any
    equation: Any
    targets: Any


class Optimiser(Protocol):
    dtype: Any
    updates: int
    """The batches in one step."""
    learning_rate: float
    batches: tuple[int, int]
    """The usual size on a processor, and on a GPU."""
    replay: int
    """How many of the latest nodes of rollouts its batches are drawn from."""
    most_reuse: float
    """How often a node may be fitted, however dear rollouts are."""
    youth: float
    """A node's odds fall with this power of its age, since rollouts run together."""

    def initial_memory(self, weights: Weights) -> Any: ...

    def refreshed(self, memory: Any) -> Any:
        """Work that is too dear for every step."""

    def operations(self, weights: Weights, batch: int) -> float:
        """Of one step."""

    def step(
        self, loss: Any, phi: ValueFunction, memory: Any, batch: Any, now: Schedule
    ) -> Step: ...


def take_chunk(
    optimiser: Optimiser,
    loss: Any,
    tolerance: float,
    phi: ValueFunction,
    memory: Any,
    draw: tuple[Any, Any],
    schedule: Schedule,
    refresh: Any,
) -> Step:
    """`draw` holds points, and places among them, (steps, updates, batch). Losses come by step."""
    points, places = draw

    def step(state: tuple, given: tuple[Any, Schedule]) -> tuple[tuple, tuple]:
        batch = jax.tree.map(lambda x: x[given[0]], points)
        new = optimiser.step(loss, replace(phi, weights=state[0]), state[1], batch, given[1])
        taken = (given[1].rate > 0) & (new.equation + new.targets >= tolerance)
        return choose(taken, new[:2], state), new[2:]

    state, losses = jax.lax.scan(step, (phi.weights, memory), (places, schedule))
    return Step(
        state[0], jax.lax.cond(refresh, optimiser.refreshed, lambda x: x, state[1]), *losses
    )
