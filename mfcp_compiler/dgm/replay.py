"""A replay buffer: the nodes of the last few chunks of rollouts."""

from typing import Any

import jax
import numpy as np

from mfcp_compiler.dgm.devices import Program
from mfcp_compiler.dgm.losses import Targets


class ReplayBuffer:
    """A ring on the device. Each node has odds of being drawn, which are 0 until it is there."""

    def __init__(self, like: Targets, size: int) -> None:
        self.targets = jax.tree.map(lambda x: np.zeros((size, *x.shape[1:]), x.dtype), like)
        self.odds, self.added = np.zeros(size), 0
        self._write = Program(_written, overwrites=0)

    def add(self, targets: Targets, odds: np.ndarray) -> None:
        """The size is a multiple of their number."""
        first = self.added % len(self.odds)
        self.targets = self._write(self.targets, targets, np.asarray(first))
        self.odds[first : first + len(odds)] = odds
        self.added += len(odds)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Places, by systematic sampling, which repeats none more often than its odds call for."""
        n, totals = int(np.prod(shape)), np.cumsum(self.odds)
        marks = (np.arange(n) + rng.random()) / n * totals[-1]
        return rng.permutation(np.searchsorted(totals, marks)).reshape(shape)


def _written(ring: Targets, new: Targets, first: Any) -> Targets:
    return jax.tree.map(lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, first, 0), ring, new)
