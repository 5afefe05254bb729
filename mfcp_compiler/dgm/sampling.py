"""Where the equation is enforced. Points are drawn on the host, a stretch of steps at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from mfcp_compiler.dgm.recipe import Recipe
from mfcp_compiler.dgm.survey import Survey
from mfcp_compiler.dgm.trail import Trail
from mfcp_compiler.model import Model

MIX = {"uniform": 0.23, "face": 0.18, "vertex": 0.14, "blend": 0.45}
STRAYS = 0.15
"""The share of the points around flows that leave the face which their flow is on."""


class Batch(NamedTuple):
    """Points where the residual should vanish, and anchors where phi should equal a target."""

    t: Any
    m: Any
    anchor_t: Any
    anchor_m: Any
    target: Any  # NaN stands for the terminal cost


class Sampler:
    def __init__(self, model: Model, survey: Survey, recipe: Recipe) -> None:
        self.starts, self.survey, self.recipe, self.model = model.state_space, survey, recipe, model

    def flow_starts(self, rng: Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The first is `initial` at t = 0."""
        t = self.model.horizon * rng.uniform(-0.3, 1, n).clip(0)
        t = np.where(rng.random(n) < 0.4, self._times(rng, n), t)
        m = self._laws(rng, n)
        own = max(1, int(n * self.recipe.from_initial))
        t[0], m[:own] = 0, self.model.initial
        t[1 : own // 2] = 0
        return t, m

    def wide(self, rng: Generator, trail: Trail, n: int, anchors: int) -> Batch:
        """Points over all the starts and in tubes around the flows; anchors on the flows."""
        on_flows = rng.random(n) < self.recipe.on_flows
        t, m = self._times(rng, n), np.empty((n, self.model.size))
        m[~on_flows] = self._laws(rng, int(np.sum(~on_flows)))
        points, nodes = rng.choice(trail.points, on_flows.sum()), rng.choice(trail.nodes, anchors)
        t[on_flows], m[on_flows] = points[:, 0], self._around(rng, points[:, 1:])
        target = np.nan_to_num(nodes[:, 0], nan=np.inf, posinf=np.inf, neginf=np.inf)
        return Batch(t, m, nodes[:, 1], nodes[:, 2:], target)

    def uniform(self, rng: Generator, n: int, anchors: int) -> Batch:
        """The poster's samples, whose anchors are the terminal condition."""
        horizon = self.model.horizon
        m, last = (self.starts.draw(rng, k, "uniform") for k in (n, anchors))
        return Batch(
            horizon * rng.random(n), m, np.full(anchors, horizon), last, np.full(anchors, np.nan)
        )

    def _laws(self, rng: Generator, n: int) -> np.ndarray:
        kinds = rng.choice(len(MIX), n, p=list(MIX.values()))
        m = np.empty((n, self.model.size))
        for k, kind in enumerate(MIX):
            if count := int(np.sum(kinds == k)):
                m[kinds == k] = self.starts.draw(rng, count, kind)
        return m

    def _times(self, rng: Generator, n: int) -> np.ndarray:
        """Uniform times, 0 included, and log-spaced ones before T and before each jump."""
        horizon, fastest = self.model.horizon, self.survey.fastest
        end = rng.choice([*self.model.jumps, horizon, horizon], n)
        layer = end - np.expm1(rng.random(n) * np.log1p(fastest * end)) / fastest
        even = horizon * rng.uniform(-0.03, 1, n)
        return np.clip(np.where(rng.random(n) < 0.4, even, layer), 0, horizon)

    def _around(self, rng: Generator, m: np.ndarray) -> np.ndarray:
        blur = 0.5 * rng.random((len(m), 1)) ** 2
        m = self.starts.project(m * (1 + blur * rng.uniform(-1, 1, m.shape)))
        stray = np.flatnonzero(rng.random(len(m)) < STRAYS)
        m[stray] += (
            0.2 * rng.random((len(stray), 1)) ** 4 * (self._laws(rng, len(stray)) - m[stray])
        )
        return m
