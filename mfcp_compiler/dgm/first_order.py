"""Optimisers that use only the loss's gradient: SGD, Adam, and SOAP.

SOAP is Adam in the eigenvectors of each layer's two gradient covariances (Vyas et al. 2024).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import cost
from mfcp_compiler.dgm.networks import ValueFunction, Weights
from mfcp_compiler.dgm.stepping import Schedule, Step

MOMENTUM = 0.9
LARGEST_SIDE = 130
"""A layer's longer side is not rotated: that is dear, and its covariance is poorly known."""
COVARIANCE_DECAY = 0.96


class Side(NamedTuple):
    covariance: Any
    basis: Any


class Moments(NamedTuple):
    """Of one layer's gradient, in the bases of its sides. A side that is None is not rotated."""

    mean: Any
    variance: Any
    count: Any
    left: Side | None
    right: Side | None


class Sgd:
    dtype, updates, learning_rate, batches = np.float64, 1, 1e-2, (256, 2048)
    replay, youth, most_reuse = 6144, 0.7, np.inf

    def initial_memory(self, weights: Weights) -> Any:
        return {}

    def refreshed(self, memory: Any) -> Any:
        return memory

    def operations(self, weights: Weights, batch: int) -> float:
        return cost(_gradient_operations(weights, batch), launches=150)

    def step(self, loss: Any, phi: ValueFunction, memory: Any, batch: Any, now: Schedule) -> Step:
        gradient, parts = _gradient(loss, phi, jax.tree.map(lambda x: x[0], batch))
        moved = jax.tree.map(lambda w, g: w - now.rate * g, phi.weights, gradient)
        return Step(moved, memory, *parts)


@dataclass
class Adam:
    dtype: Any = np.float64
    updates: int = 1
    """In one step, each on a batch of its own."""
    learning_rate: float = 3e-3
    batches: tuple[int, int] = Sgd.batches
    smoothing: float = 0.999
    rotates: bool = False
    """Whether this is SOAP. Its gradients have length 1, so that no outlier fills its memory."""
    replay: int = Sgd.replay
    youth: float = Sgd.youth
    most_reuse: float = Sgd.most_reuse

    def initial_memory(self, weights: Weights) -> Any:
        def side(n: int) -> Side | None:
            identity = (
                np.eye(n, dtype=self.dtype) if self.rotates and 1 < n <= LARGEST_SIDE else None
            )
            return None if identity is None else Side(1e-9 * identity, identity)

        return {
            name: Moments(0 * w, 0 * w, np.zeros((), self.dtype), *map(side, w.shape))
            if len(w) > 1
            else Moments(0 * w, 0 * w, np.zeros((), self.dtype), None, None)
            for name, w in weights.items()
        }

    def refreshed(self, memory: Any) -> Any:
        """With each basis turned towards its covariance's eigenvectors."""
        return {name: _turned(moments) for name, moments in memory.items()}

    def operations(self, weights: Weights, batch: int) -> float:
        shapes = [w.shape for w in weights.values() if len(w) > 1 and self.rotates]
        rotations = sum(a * b * n for a, b in shapes for n in (a, b) if n <= LARGEST_SIDE)
        return self.updates * cost(_gradient_operations(weights, batch) + 0.35 * rotations, 350)

    def step(self, loss: Any, phi: ValueFunction, memory: Any, batch: Any, now: Schedule) -> Step:
        def update(state: tuple, batch: Any) -> tuple[tuple, Any]:
            weights, memory, _ = state
            gradient, parts = _gradient(loss, replace(phi, weights=weights), batch)
            if self.rotates:
                norm = jnp.sqrt(sum(jnp.sum(g * g) for g in gradient.values()))
                gradient = {name: jnp.where(norm > 0, g / norm, 0) for name, g in gradient.items()}
            moves = {name: self._move(memory[name], g) for name, g in gradient.items()}
            rates = {name: (now.rate * now.unit(name)).astype(self.dtype) for name in weights}
            weights = {name: w - rates[name] * moves[name][0] for name, w in weights.items()}
            return (weights, {name: move[1] for name, move in moves.items()}, gradient), parts

        state = phi.weights, memory, phi.weights
        (weights, memory, gradient), parts = jax.lax.scan(update, state, batch)
        memory = {name: _noted(memory[name], g) for name, g in gradient.items()}
        return Step(weights, memory, *(part.mean().astype(float) for part in parts))

    def _move(self, moments: Moments, gradient: Array) -> tuple[Array, Moments]:
        mean, variance, count, left, right = moments
        gradient = _product(left and left.basis.T, gradient, right and right.basis)
        mean = MOMENTUM * mean + (1 - MOMENTUM) * gradient
        variance, count = self.smoothing * variance + (1 - self.smoothing) * gradient**2, count + 1
        size = jnp.sqrt(variance / (1 - self.smoothing**count)) + 1e-12
        move = mean / ((1 - MOMENTUM**count) * size)
        move = _product(left and left.basis, move, right and right.basis.T)
        return move, Moments(mean, variance, count, left, right)


def _gradient(loss: Any, phi: ValueFunction, batch: Any) -> tuple[Weights, Any]:
    """0 where it is not finite."""
    gradient, parts = jax.grad(loss, has_aux=True)(phi, batch)
    return {name: jnp.where(jnp.isfinite(g), g, 0) for name, g in gradient.weights.items()}, parts


def _gradient_operations(weights: Weights, batch: int) -> float:
    sides = sum(sum(w.shape) for w in weights.values() if len(w) > 1)
    return 5e5 + batch * (0.7 * sum(w.size for w in weights.values()) + 25 * sides)


def _product(left: Array | None, middle: Array, right: Array | None) -> Array:
    middle = middle if left is None else left @ middle
    return middle if right is None else middle @ right


def _noted(moments: Moments, gradient: Array) -> Moments:
    left, right = (
        side and side._replace(covariance=COVARIANCE_DECAY * side.covariance + g @ g.T)
        for side, g in ((moments.left, gradient), (moments.right, gradient.T))
    )
    return moments._replace(left=left, right=right)


def _turned(moments: Moments) -> Moments:
    """By one step of power iteration, with the moments carried into the new bases."""

    def turned(side: Side) -> tuple[Side, Array]:
        scaled = side.covariance / (jnp.trace(side.covariance) + 1e-30)
        image = scaled @ side.basis + 1e-7 * side.basis
        basis = jnp.linalg.qr(image[:, jnp.argsort(-jnp.sum(image * side.basis, axis=0))])[0]
        return side._replace(basis=basis), basis.T @ side.basis

    (left, a), (right, b) = (turned(x) if x else (None, None) for x in moments[3:])
    mean = _product(a, moments.mean, None if b is None else b.T)
    variance = _product(
        None if a is None else a**2, moments.variance, None if b is None else b.T**2
    )
    return Moments(mean, variance, moments.count, left, right)


Soap = partial(Adam, np.float32, 4, 3e-3, (128, 2048), 0.99, True)
