"""The laws of a closed embedding that flows start from."""

from functools import cached_property, partial

import jax
import numpy as np

from mfcp_compiler.equations.coordinates import Coordinates
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.state_space import KINDS, StateSpace

_VIABLE, _POOL = 0.9, 1023
"""The share of the starts from which the caps can be kept, and the laws they are blended from."""
_STARTS = 64
"""The values of the varied parameters at which `initial` is worked out."""


class EmbeddedSpace(StateSpace):
    """Its draws fill each open block to a level within the extent, and overdraw no budget."""

    embedding: Coordinates

    def draw(self, rng: np.random.Generator, n: int, kind: str) -> np.ndarray:
        """Where a cap is beyond saving from many laws, most draws come from the others."""
        m = super().draw(rng, n, kind)
        if (pool := self._viable.get(kind)) is None:
            return m
        one, other = pool[rng.integers(len(pool), size=(2, n))]
        fresh = one + rng.random((n, 1)) ** 4 * (other - one)
        return np.where(
            (rng.random(n) < _VIABLE)[:, None] & self.in_domain(fresh)[:, None], fresh, m
        )

    @cached_property
    def _viable(self) -> dict[str, np.ndarray]:
        embedding, rng = self.embedding, np.random.default_rng(0)
        if not len(embedding.guard.caps):
            return {}
        test = jax.jit(jax.vmap(lambda x: embedding.guard_at(x).is_viable(embedding.split(x)[0])))
        holds, draw = partial(in_batches, test, 256), super().draw
        if holds(draw(rng, 256, "uniform")).mean() > _VIABLE or not holds(self.initial[None])[0]:
            return {}
        return {kind: self.pulled_inside(rng, draw(rng, _POOL, kind), holds) for kind in KINDS}

    def _propose(self, rng: np.random.Generator, n: int, kind: str) -> np.ndarray:
        embedding, extent = self.embedding, self.embedding.extent
        space = embedding.model.state_space
        levels = rng.uniform(extent.lowest, extent.highest, (n, len(extent.lowest)))
        m = space._propose(rng, n, kind) * (levels / (space.masses[None] + 1e-300)).take(
            space.component, 1
        )
        allowed = embedding.model.allowances[None]
        left = allowed * rng.uniform(-0.1, 1.2, (n, allowed.size)).clip(0, 1)
        dials = rng.uniform(-0.05, 1.05, (n, len(embedding.dials))).clip(0, 1)
        laws = embedding.embedded(np.hstack([m, left, dials]))
        return embedding.with_shares(laws, self._shares(rng, n)) if embedding.varied else laws

    def initials(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """At any values of the varied parameters, and often at the file's."""
        if not self.embedding.varied:
            return super().initials(rng, n)
        return np.where(rng.random((n, 1)) < 0.15, self.initial[None], self._initials(rng, n))

    def near_initial(self, rng: np.random.Generator, others: np.ndarray) -> np.ndarray:
        laws, embedding = super().near_initial(rng, others), self.embedding
        if not embedding.varied:
            return laws
        laws = embedding.with_shares(laws, others[:, embedding.settings] / embedding.purse)
        return np.where(self.in_domain(laws)[:, None], laws, others)

    def distances(self, m: np.ndarray) -> np.ndarray:
        if not (embedding := self.embedding).varied:
            return super().distances(m)
        central = embedding.with_shares(m, self.initial[embedding.settings] / embedding.purse)
        return super().distances(central) / (1 - embedding.purse * len(embedding.centre))

    def _shares(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """Evenly, with more at the ends of each range, and some in the corners."""
        shares = rng.uniform(-0.08, 1.08, (n, len(self.embedding.centre))).clip(0, 1)
        return np.where(rng.random((n, 1)) < 0.15, shares.round(), shares)

    def _initials(self, rng: np.random.Generator, n: int) -> np.ndarray:
        pool, embedding = self._pool, self.embedding
        if np.ptp(pool[:, : embedding.model.size], axis=0).any():
            return pool[rng.integers(len(pool), size=n)]
        return embedding.with_shares(np.tile(self.initial, (n, 1)), self._shares(rng, n))

    @cached_property
    def _pool(self) -> np.ndarray:
        varied = self.embedding.varied
        assert varied is not None
        shares = self._shares(np.random.default_rng(0), _STARTS)
        return np.array([self.embedding.initial_at(x) for x in varied.values(shares)])
