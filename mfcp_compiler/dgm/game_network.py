"""A game's network: the default one's layers, with a basis for each state and no sum over them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.features import waves_in_mass
from mfcp_compiler.dgm.shared_network import OWN_MODES, SharedNetwork
from mfcp_compiler.model.players import final_values

WAVES = 8
"""The fewest functions of a state's own mass, with coefficients that all states share."""
WIDEST = 128


@dataclass(eq=False)
class GameNetwork(SharedNetwork):
    """U_i = g_i * a decay + level(t) + a ramp * coefficients(t, m) . basis_i(m), which is g at T.

    The basis holds g_i and smooth functions of the state's own mass. Some coefficients serve all
    states, and some each class.
    """

    @classmethod
    def usual_width(cls, classes: int) -> int:
        """It has an output for each class."""
        width = super().usual_width(classes)
        return max(width, min(2 * width, WIDEST)) if classes > 4 else width

    def __call__(self, dense: Callable, t: Array, m: Array, dtype: Any) -> Array:
        model, seen = self.model, self.seen(dense, t, m, dtype)
        final = final_values(model, m.astype(float)).astype(dtype) * float(self.terminal)
        count = max(WAVES, self.shared_modes)
        waves = waves_in_mass(
            count, m.astype(dtype), self.even.astype(dtype), self.top.astype(dtype)
        )
        waves *= (1 + np.arange(count, dtype=dtype)[:, None] / 2) ** -1.5
        decays = seen.decays[:, None] * final[None]
        apart = decays - decays.mean(axis=1, keepdims=True)
        common = jnp.vstack([0.3 * decays, apart, apart[:1] * waves[1:3], self.scale * waves])
        whole = jnp.concatenate([jnp.zeros(0, dtype), *seen.extras])
        own = jnp.vstack([waves[: max(OWN_MODES, self.own_modes)], jnp.outer(whole, waves[0])])
        coefficients = dense("out", seen.hidden, len(common) + len(own) * self.count)
        shared, by_class = jnp.split(coefficients, [len(common)])
        classes = slice(None) if self.count == model.size else np.array(self.classes)
        by_state = by_class.reshape(len(own), self.count)[:, classes]
        varying = shared @ common + self.scale * (by_state * own).sum(axis=0)
        fading = model.fading(model.end - t).astype(dtype)
        lasting = final[: model.players].mean() * (fading - seen.decays[2])
        values = seen.level + lasting + decays[2] + seen.ramp * varying
        return jnp.where(np.arange(model.size) < model.players, values, 0)
