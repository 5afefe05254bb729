"""The network of N agents: the mean field's, which is held fixed, and a correction like it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from jax import Array

from mfcp_compiler.dgm.shared_network import SharedNetwork, affine

_SHARES = (0.05, 0.5)
"""The range of the correction's unit, as a share of V's. It also mends the mean field's error."""


@dataclass(eq=False)
class AgentNetwork(SharedNetwork):
    agents: int = 1
    layers: dict[str, list[int]] = field(default_factory=dict)
    """The shapes of the mean field's weights, which lie end to end in `base`."""
    base: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def correcting(cls, network: Any, weights: dict[str, np.ndarray], agents: int) -> AgentNetwork:
        sizes = {x.name: getattr(network, x.name) for x in fields(SharedNetwork)}
        layers = {name: list(x.shape) for name, x in weights.items()}
        return cls(
            **sizes,
            agents=agents,
            layers=layers,
            base=np.hstack([x.ravel() for x in weights.values()]),
        )

    @property
    def mean_field(self) -> tuple[SharedNetwork, dict[str, np.ndarray]]:
        """Its network and its weights."""
        parts = np.split(self.base, np.cumsum([np.prod(x) for x in self.layers.values()]))
        weights = {
            name: x.reshape(shape)
            for (name, shape), x in zip(self.layers.items(), parts, strict=False)
        }
        return SharedNetwork(
            **{x.name: getattr(self, x.name) for x in fields(SharedNetwork)}
        ), weights

    def __call__(self, dense: Callable, t: Array, m: Array, dtype: Any) -> Array:
        network, weights = self.mean_field
        base = network(lambda name, h, _: affine(weights[name].astype(dtype), h), t, m, dtype)
        return base + self.correction(dense, t, m, dtype)

    def correction(self, dense: Callable, t: Array, m: Array, dtype: Any) -> Array:
        """The noise of each state's count adds to it."""
        share = float(np.clip(self.model.size / (3 * self.agents), *_SHARES))
        level, _, varying = self.parts(dense, t, m, dtype)
        return share * (level + varying)
