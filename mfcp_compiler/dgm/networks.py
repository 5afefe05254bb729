"""The networks. Each is fixed features, then dense layers that are each used once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.features import Encoder, Features
from mfcp_compiler.dgm.recipe import Recipe
from mfcp_compiler.dgm.survey import Survey
from mfcp_compiler.model import Model

Weights = dict[str, Array]
"""For each layer, a matrix (inputs + 1, outputs) whose last row is the bias."""
Dense = Callable[[str, Array, int], Array]
"""(layer's name, input, outputs) -> the layer applied."""
DEPTH = 3


class Network(Protocol):
    model: Model

    def encode(self, scale: Array, t: Array, m: Array) -> Any: ...

    def head(self, dense: Dense, features: Any) -> Array: ...


class SharedNetwork:
    """All states share one function of their mass; a network picks it from the time and the law."""

    def __init__(self, model: Model, survey: Survey, recipe: Recipe) -> None:
        self.model, self.width, self.encode = model, recipe.width, Encoder(model, survey, recipe)

    def head(self, dense: Dense, features: Features) -> Array:
        h = jnp.tanh(dense("0", features.inputs, self.width))
        for layer in range(1, DEPTH):
            h = h + jnp.tanh(dense(str(layer), h, self.width))
        return features.known + dense("out", 0.15 * h, len(features.terms)) @ features.terms


class PlainNetwork:
    """The poster's: tanh layers on (t, m)."""

    def __init__(self, model: Model, survey: Survey, recipe: Recipe) -> None:
        self.model, self.width = model, recipe.width

    def encode(self, scale: Array, t: Array, m: Array) -> Array:
        return jnp.append(m, t / self.model.horizon)

    def head(self, dense: Dense, features: Array) -> Array:
        for layer in range(DEPTH):
            features = jnp.tanh(dense(str(layer), features, self.width))
        return dense("out", features, 1)[0]


class GatedNetwork(PlainNetwork):
    """The LSTM-like layers of Sirignano and Spiliopoulos's DGM."""

    def head(self, dense: Dense, features: Array) -> Array:
        state = jnp.tanh(dense("in", features, self.width))
        for layer in range(DEPTH):
            gates = dense(f"gates{layer}", jnp.concatenate([features, state]), 3 * self.width)
            keep, forget, read = jnp.split(jnp.tanh(gates), 3)
            new = dense(f"new{layer}", jnp.concatenate([features, state * read]), self.width)
            state = (1 - forget) * jnp.tanh(new) + keep * state
        return dense("out", state, 1)[0]


NETWORKS: dict[str, Callable[[Model, Survey, Recipe], Network]] = {
    "shared": SharedNetwork,
    "plain": PlainNetwork,
    "gated": GatedNetwork,
}


def initial_weights(network: Network, rng: np.random.Generator) -> Weights:
    """Random hidden layers and a zero last one, in the shapes that the head asks for."""
    weights: dict[str, Any] = {}

    def create(name: str, h: Array, outputs: int) -> Array:
        fan = min(len(h), 8) if not weights else len(h)  # the first layer's inputs are mostly small
        weights[name] = 0.7 * rng.normal(size=(len(h) + 1, outputs)) * (name != "out")
        weights[name][:-1] /= np.sqrt(fan)
        weights[name][-1] *= 0.3
        return jnp.zeros(outputs)

    jax.eval_shape(
        lambda m: network.head(create, network.encode(m[0], m[0], m)), network.model.initial
    )
    return weights


def apply(network: Network, weights: Weights, features: Any) -> Array:
    return network.head(lambda name, h, _: h @ weights[name][:-1] + weights[name][-1], features)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ValueFunction:
    """phi at one point. A pytree, so that new weights need no new compilation."""

    weights: Weights
    scale: Array
    """The typical size of V."""
    network: Network = field(metadata={"static": True})

    def value(self, t: Array, m: Array) -> Array:
        return apply(self.network, self.weights, self.network.encode(self.scale, t, m))

    def features(self, t: Array, m: Array) -> Any:
        """Of a batch of points."""
        return jax.vmap(partial(self.network.encode, self.scale))(t, m)

    def gradient(self, t: Array, m: Array) -> Array:
        return jax.grad(self.value, 1)(t, m)

    def control(self, t: Array, m: Array) -> Array:
        return self.network.model.optimal_control(t, m, self.gradient(t, m))
