"""Scans over any number of steps, by a program that is compiled for one window of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model.batches import obey_interrupt, padded


def in_windows(kernel: Callable, size: int, carry: Any, columns: tuple) -> tuple[Any, Any]:
    """kernel(rows used, carry, columns of `size` rows) -> (carry, results). These are joined."""
    parts = []
    for first in range(0, len(columns[0]), size):
        obey_interrupt()
        used = min(size, len(columns[0]) - first)
        carry, found = kernel(used, carry, tuple(padded(x[first:], size) for x in columns))
        leaves, structure = jax.tree.flatten(found)
        parts.append([np.asarray(leaf)[:used] for leaf in leaves])
    joined = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
    return carry, jax.tree.unflatten(structure, joined)


def loop(step: Callable, used: Array, carry: Any, columns: Any) -> tuple[Any, Any]:
    """`lax.scan` over the first so many rows."""
    step, count = jax.jit(step), len(jax.tree.leaves(columns)[0])
    shapes = jax.eval_shape(step, carry, jax.tree.map(lambda x: x[0], columns))[1]
    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), shapes)

    def turn(k: Array, state: tuple) -> tuple:
        carry, found = step(state[0], jax.tree.map(lambda x: x[k], columns))
        return carry, jax.tree.map(lambda rows, row: rows.at[k].set(row), state[1], found)

    return jax.lax.fori_loop(0, used, turn, (carry, empty))
