"""Points that recent flows have passed through.

Following a flow costs as much as many rows, so each stretch can afford few. Trained on those alone,
the network fits them and forgets the last ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mfcp_compiler.dgm.rollouts import Paths

MEMORY = 8
"""The stretches for which a point is kept."""
YOUTH = 5
"""Early feedbacks go stale fast, so at most one in this many of the stretches so far is kept."""
MOST_POINTS = 2**14
MOST_NUMBERS = 2**20
BY_ERROR = 0.7
"""The share of a full trail's points that are picked by the error that arises there."""


class Trail(NamedTuple):
    """Newest first."""

    points: np.ndarray  # rows (t, m), anywhere along a flow
    nodes: np.ndarray  # rows (cost to come, t, m)

    @classmethod
    def empty(cls, d: int) -> "Trail":
        return cls(np.zeros((0, 1 + d)), np.zeros((0, 2 + d)))

    def extended(self, rng: Generator, paths: Paths, costs: np.ndarray, age: int) -> "Trail":
        """With points of these flows in place of the oldest, after `age` stretches of training.

        At age 0 it holds these flows alone, evenly.
        """
        kept = min(MEMORY - 1, age // YOUTH)
        n = max(32, min(MOST_POINTS, MOST_NUMBERS // paths.m.shape[2]) // MEMORY)
        lengths = np.isfinite(paths.t).sum(axis=1)
        odds = _odds(paths, costs, BY_ERROR * kept / (MEMORY - 1))

        def pick(count: int) -> tuple[np.ndarray, np.ndarray]:
            return np.divmod(rng.choice(odds.size, count, p=odds.ravel()), odds.shape[1])

        def at(flow: np.ndarray, node: np.ndarray) -> np.ndarray:
            return np.column_stack([paths.t[flow, node], paths.m[flow, node]])

        flow, node = pick(n)
        here, after = at(flow, node), at(flow, np.minimum(node + 1, lengths[flow] - 1))
        points = here + rng.random((n, 1)) * (after - here)
        flow, node = pick(n // 2)
        nodes = np.column_stack([costs[flow, node], at(flow, node)])
        return Trail(
            *(
                np.vstack([new, old[: kept * len(new)]])
                for new, old in zip((points, nodes), self, strict=True)
            )
        )


def _odds(paths: Paths, costs: np.ndarray, by_error: float) -> np.ndarray:
    """The chance of each node, (flows, nodes).

    A node's error is what the gap between phi and the cost to come gains on the step after it.
    """
    valid = np.isfinite(paths.t)
    even = valid / valid.sum(axis=1, keepdims=True) / len(valid)
    known = np.isfinite(costs)
    sizes = np.abs(costs[known])
    gaps = np.subtract(costs, paths.value, where=known, out=np.zeros_like(costs))
    errors = np.zeros_like(costs)
    if sizes.any():
        usual = np.median(sizes) or sizes.mean()
        errors[known] = np.abs(np.diff(gaps, axis=1, append=0))[known] / (sizes + usual)
    return (1 - by_error) * even + by_error * errors / errors.sum() if errors.any() else even
