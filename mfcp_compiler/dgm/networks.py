"""A network is a function of a point, built of dense layers that are each used once."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.agent_network import AgentNetwork
from mfcp_compiler.dgm.game_network import GameNetwork
from mfcp_compiler.dgm.pooled_network import PooledNetwork
from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.dgm.shared_network import SharedNetwork, affine
from mfcp_compiler.dgm.signals import Signals
from mfcp_compiler.equations import n_agent
from mfcp_compiler.model import Model

Weights = dict[str, Any]
"""For each layer, a matrix (inputs + 1, outputs) whose last row is the bias."""
Dense = Callable[[str, Array, int], Array]
"""(layer's name, input, outputs) -> the layer applied."""
DEPTH = 3
_SINGLE_PRECISION = 500
"""The most agents whose prices can be found in it."""


class Network(Protocol):
    """A dataclass. Its fields other than the model are stored in the run."""

    meets_terminal_cost: ClassVar[bool]
    """Whether it equals G at T by its form."""
    model: Model

    def __call__(self, dense: Dense, t: Array, m: Array, dtype: Any) -> Array: ...


@dataclass(eq=False)
class PlainNetwork:
    """The poster's: tanh layers on (t, m)."""

    meets_terminal_cost: ClassVar = False

    model: Model
    width: int

    @classmethod
    def sized(
        cls, model: Model, scales: Scales, signals: Signals, width: int | None
    ) -> PlainNetwork:
        return cls(model, width or 50)

    def __call__(self, dense: Dense, t: Array, m: Array, dtype: Any) -> Array:
        inputs = jnp.append(m.astype(dtype), (t / self.model.end).astype(dtype))
        return dense("out", self._hidden(dense, inputs), 1)[0]

    def initial_layer(self, rng: np.random.Generator, name: str, shape: tuple) -> np.ndarray:
        """The first layer's inputs are mostly small."""
        fan = min(shape[0] - 1, 8) if name in ("0", "in") else shape[0] - 1
        spread = np.append(np.full(shape[0] - 1, 0.7 / fan**0.5), 0.2)
        return spread[:, None] * rng.normal(size=shape) * (name != "out")

    def _hidden(self, dense: Dense, h: Array) -> Array:
        for layer in range(DEPTH):
            h = jnp.tanh(dense(str(layer), h, self.width))
        return h


class GatedNetwork(PlainNetwork):
    """The LSTM-like layers of Sirignano and Spiliopoulos's DGM."""

    def _hidden(self, dense: Dense, h: Array) -> Array:
        state = jnp.tanh(dense("in", h, self.width))
        for layer in range(DEPTH):
            gates = dense(f"gates{layer}", jnp.concatenate([h, state]), 3 * self.width)
            keep, forget, read = jnp.split(jnp.tanh(gates), 3)
            new = dense(f"new{layer}", jnp.concatenate([h, state * read]), self.width)
            state = (1 - forget) * jnp.tanh(new) + keep * state
        return state


NETWORKS: dict[str, Any] = {
    "shared": SharedNetwork,
    "game": GameNetwork,
    "agents": AgentNetwork,
    "plain": PlainNetwork,
    "gated": GatedNetwork,
    "pooled": PooledNetwork,
}


def network_to_data(network: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What is fit for JSON, and the arrays."""
    (kind,) = (name for name, known in NETWORKS.items() if known is type(network))
    data = {x.name: getattr(network, x.name) for x in fields(network)[1:]}
    arrays = {name: x for name, x in data.items() if isinstance(x, np.ndarray)}
    return {"kind": kind} | {name: x for name, x in data.items() if name not in arrays}, arrays


def network_from_data(model: Model, data: dict[str, Any], arrays: dict[str, Any]) -> Network:
    sizes = {name: x for name, x in data.items() if name != "kind"}
    return NETWORKS[data["kind"]](model, **sizes, **arrays)


def initial_weights(network: Any, rng: np.random.Generator) -> Weights:
    """In the shapes that the network asks for."""
    shapes = {}

    def create(name: str, h: Array, outputs: int) -> Array:
        shapes[name] = len(h) + 1, outputs
        return jnp.zeros(outputs)

    jax.eval_shape(lambda m: network(create, m[0], m, float), np.zeros(network.model.size))
    return {name: network.initial_layer(rng, name, shape) for name, shape in shapes.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ValueFunction:
    """phi at one point, in the precision of its weights.

    A pytree, so that new weights need no new compilation.
    """

    weights: Weights
    network: Network = field(metadata={"static": True})

    @property
    def dtype(self) -> Any:
        return self.weights["out"].dtype

    def dense(self, name: str, h: Array, _: int) -> Array:
        return affine(self.weights[name], h)

    def output(self, t: Array, m: Array) -> Array:
        return self.network(self.dense, self.clock(t), jnp.asarray(m), self.dtype)

    def clock(self, t: Array) -> Array:
        return jnp.asarray(0 if self.network.model.is_endless else t, float)

    def value(self, t: Array, m: Array) -> Array:
        return self.output(t, m)

    def gradient(self, t: Array, m: Array) -> Array:
        return jax.grad(self.value, 1)(t, m)

    def value_and_prices(self, t: Array, m: Array) -> tuple[Array, Array]:
        """The prices are the differences of the second, (d,)."""
        return jax.value_and_grad(self.value, 1)(t, m)

    def control(self, t: Array, m: Array) -> Array:
        return self.network.model.optimal_control(t, m, self.value_and_prices(t, m)[1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MasterFunction(ValueFunction):
    """A game's. Its output is U, (d,), and its value is the mean of U over the agents."""

    def value(self, t: Array, m: Array) -> Array:
        return self.value_and_prices(t, m)[0]

    def value_and_prices(self, t: Array, m: Array) -> tuple[Array, Array]:
        values = self.output(t, m).astype(float)
        return jnp.asarray(m, float) @ values, values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AgentFunction(ValueFunction):
    """V^N. Its prices are its differences between neighbouring counts."""

    network: AgentNetwork = field(metadata={"static": True})

    @property
    def agents(self) -> int:
        return self.network.agents

    @property
    def mean_field(self) -> ValueFunction:
        network, weights = self.network.mean_field
        return ValueFunction(weights, network)

    def correction(self, t: Array, m: Array) -> Array:
        return self.network.correction(self.dense, self.clock(t), m, self.dtype)

    def precise(self, t: Array, m: Array) -> Array:
        """The value, in a precision in which its differences keep their digits."""
        if self.agents <= _SINGLE_PRECISION:
            return self.value(t, m)
        return jax.tree.map(lambda x: x.astype(float), self).value(t, m)

    def prices(self, t: Array, m: Array) -> Array:
        return n_agent.prices(self.network.model, self.agents, self.precise, t, m)

    def control(self, t: Array, m: Array) -> Array:
        t, m = jnp.asarray(t, float), jnp.asarray(m, float)
        return self.network.model.control_at_prices(t, m, self.prices(t, m))

    def residual(self, t: Array, m: Array, u: Array) -> Array:
        """Under the control u. Any edges that it samples follow from the digits of t."""
        key = jax.random.key(jax.lax.bitcast_convert_type(t, jnp.int64))
        return n_agent.jumps(
            self.network.model, self.agents, self.precise, t, m, self.prices(t, m), u, key
        ).residual


def function_of(weights: Weights, network: Network) -> ValueFunction:
    kinds: dict = {GameNetwork: MasterFunction, AgentNetwork: AgentFunction}
    return kinds.get(type(network), ValueFunction)(weights, network)
