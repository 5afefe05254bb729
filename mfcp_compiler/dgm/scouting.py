"""The flows that training follows, and what it learns from them besides points to train on."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mfcp_compiler.dgm.devices import Program, split_points
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.probe import POINTS, Probe
from mfcp_compiler.dgm.recipe import Recipe
from mfcp_compiler.dgm.rollouts import Paths, costs_to_come, follow
from mfcp_compiler.dgm.sampling import Sampler

MOST_VISITED = 2**20
"""Numbers kept of the laws that flows reach outside the domain."""


class Flows(NamedTuple):
    paths: Paths
    costs: np.ndarray
    size: float  # of V, where errors start to count relatively
    gap: float  # between phi and the cost paid from the starts, relative to V


class Scout:
    def __init__(self, probe: Probe, sampler: Sampler, recipe: Recipe) -> None:
        self.probe, self.sampler, self.model, self.count = probe, sampler, probe.model, recipe.flows
        self.program = Program(
            split_points(partial(follow, fastest=sampler.survey.fastest, nodes=recipe.nodes))
        )
        self.visited = np.zeros((0, self.model.size))
        self.unfinished = np.zeros((0, 1 + self.model.size))
        """(t, m) where flows stopped short of T. The next ones go on from there."""

    def first_scale(self, rng: np.random.Generator, phi: ValueFunction) -> float:
        """A guess at the size of V, from what the untrained feedback pays from t = 0."""
        m = self.sampler.starts.draw(rng, self.count, "uniform")
        paths = self.program(phi, np.zeros(self.count), m)
        sizes = _sizes(costs_to_come(paths, self.model.discount))
        return float(np.median(sizes) or sizes.mean()) / 2 or 1.0

    def follow(self, rng: np.random.Generator, phi: ValueFunction) -> Flows:
        t, m = self.sampler.flow_starts(rng, self.count)
        if n := len(self.unfinished):
            t[-n:], m[-n:] = self.unfinished[:, 0], self.unfinished[:, 1:]
        paths = self.program(phi, t, m)
        self._note(rng, paths)
        costs = costs_to_come(paths, self.model.discount)
        sizes = _sizes(costs)
        usual = max(np.quantile(sizes, 0.6), sizes.mean() / 10)
        size = float(np.clip(sizes[0], usual / 100, usual))  # so `initial` is resolved if V is low
        gaps = _sizes(costs - paths.value) / np.maximum(sizes, usual + 1e-300)
        return Flows(paths, costs, size, float(np.sqrt(np.mean(gaps**2))))

    def _note(self, rng: np.random.Generator, paths: Paths) -> None:
        valid = np.isfinite(paths.t)
        if len(unfit := np.argwhere(valid & ~paths.fit)):
            nodes = tuple(rng.permutation(unfit)[:POINTS].T)
            self.probe.refuse_unfit(paths.t[nodes], paths.m[nodes], slack=0.02)  # they are rough
        short = np.flatnonzero(paths.t[:, -1] < self.model.horizon)[: self.count // 2]
        self.unfinished = np.column_stack([paths.t[short, -1], paths.m[short, -1]])
        if self.model.domain:
            inside = self.sampler.starts.in_domain(paths.m.reshape(valid.size, -1))
            visited = np.vstack([self.visited, paths.m[valid & ~inside.reshape(valid.shape)]])
            self.visited = rng.permutation(visited)[: min(8192, MOST_VISITED // self.model.size)]


def _sizes(along_flows: np.ndarray) -> np.ndarray:
    """Magnitudes at the flows' starts."""
    return np.abs(np.nan_to_num(along_flows[:, 0], posinf=0, neginf=0))
