"""Where rollouts start."""

import numpy as np
from numpy.random import Generator

from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.model import Model
from mfcp_compiler.model.state_space import LEAST_TRACE

MIX = {"uniform": 0.2, "face": 0.32, "vertex": 0.2, "blend": 0.2, "trace": 0.08}
"""Flows run inwards, so only their starts cover the faces, where V bends most."""
NEAR = 0.25
"""The share of the starts that lie around `initial`."""
EXACT = 0.25
"""The share of those that are `initial` itself."""


def draw_starts(model: Model, scales: Scales, rng: Generator, n: int) -> tuple[np.ndarray, ...]:
    """Times (n,) and laws (n, d). Many times are 0, or lie in the layer before T or a jump."""
    space, horizon, fastest = model.state_space, model.end, scales.fastest
    kinds, m = rng.choice(len(MIX), n, p=list(MIX.values())), np.empty((n, model.size))
    for k, kind in enumerate(MIX):
        if count := int(np.sum(kinds == k)):
            m[kinds == k] = space.draw(rng, count, kind)
    end = rng.choice([*scales.landmarks, horizon, horizon], n)
    layer = end - np.expm1(rng.random(n) * np.log1p(fastest * end)) / fastest
    t = np.where(rng.random(n) < 0.2, layer, horizon * rng.uniform(-0.25, 1, n)).clip(0)
    nearness = rng.random(n) / NEAR
    m[nearness < 1] = space.near_initial(rng, m[nearness < 1])
    t[nearness < 0.5], m[nearness < EXACT] = 0, space.initials(rng, int(np.sum(nearness < EXACT)))
    return 0 * t if model.is_endless else t, m


def moved_starts(
    model: Model, rng: Generator, t: np.ndarray, m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each mass moves on a logarithmic scale, a small one by decades. The domain is kept to.

    One law in four loses its smaller masses, and so reaches a face.
    """
    space, reach = model.state_space, 0.1 ** rng.random((len(t), 1))
    smallness = 1 - np.log10(np.clip(m / (space.even[None] + 1e-300), LEAST_TRACE, 1))
    laws = m * np.exp(reach * smallness * rng.normal(size=m.shape))
    laws += (rng.random(m.shape) < 0.5 / model.size) * LEAST_TRACE ** rng.random(m.shape)
    least = laws.max(axis=1, keepdims=True) * rng.uniform(-1.5, 0.5, reach.shape)
    laws = space.project(np.where(laws < least.clip(LEAST_TRACE), 0, laws))
    times = t + (not model.is_endless) * model.end / 5 * reach[:, 0] * rng.normal(size=len(t))
    inside = space.in_domain(laws) & np.isclose(laws.sum(axis=1), 1)
    return np.where(inside, times.clip(0, model.end), t), np.where(inside[:, None], laws, m)
