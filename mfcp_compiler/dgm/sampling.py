"""Where rollouts start."""

import numpy as np
from numpy.random import Generator

from mfcp_compiler.model import Model

MIX = {"uniform": 0.2, "face": 0.4, "vertex": 0.2, "blend": 0.2}
"""Flows run inwards, so only their starts cover the faces, where V bends most."""
NEAR = 0.25
"""The share of the starts that lie around `initial`."""
EXACT = 0.25
"""The share of those that are `initial` itself."""


def draw_starts(model: Model, fastest: float, rng: Generator, n: int) -> tuple[np.ndarray, ...]:
    """Times (n,) and laws (n, d). Many times are 0, or lie in the layer before T or a jump."""
    space, horizon = model.state_space, model.horizon
    kinds, m = rng.choice(len(MIX), n, p=list(MIX.values())), np.empty((n, model.size))
    for k, kind in enumerate(MIX):
        if count := int(np.sum(kinds == k)):
            m[kinds == k] = space.draw(rng, count, kind)
    end = rng.choice([*model.jumps, horizon, horizon], n)
    layer = end - np.expm1(rng.random(n) * np.log1p(fastest * end)) / fastest
    t = np.where(rng.random(n) < 0.2, layer, horizon * rng.uniform(-0.25, 1, n)).clip(0)
    nearness = rng.random(n) / NEAR
    m[nearness < 1] = space.near_initial(rng, m[nearness < 1])
    t[nearness < 0.5], m[nearness < EXACT] = 0, model.initial
    return t, m
