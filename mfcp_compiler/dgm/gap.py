"""The gap between phi and the cost of its own feedback, by which training is judged as it goes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mfcp_compiler.dgm.devices import on_accelerator, side_by_side
from mfcp_compiler.dgm.rollouts import ORDINARY_STEPS, RESTARTS, Front
from mfcp_compiler.dgm.scales import Scales, error_scales
from mfcp_compiler.model import Model

STARTS = 256
GAP_TOLERANCE = 0.002
SHARE = 1 / 60
"""Of an ordinary training's work, that one measurement should take at most."""
NOISE = 0.02
"""A median under this share of the mean cannot be told from 0 by rollouts."""
MOST_CHUNKS = 12
"""For each start of a chain."""

Roll = Callable[[Front, np.ndarray, np.ndarray], tuple[Front, Any]]
"""One chunk of rollouts that are never cut short, given the times and laws to go on from."""


def gap_starts(model: Model, scales: Scales, chains: int, nodes: float) -> tuple[int, int, int]:
    """Groups, chains, and each chain's starts. An ordinary training is worth `nodes` a chain."""
    groups = 1 if on_accelerator() else 2
    length = ORDINARY_STEPS + scales.fastest * model.end / 2
    each = min(STARTS / chains, SHARE * nodes / length) / groups
    return groups, chains, int(np.clip(np.ceil(each), 1, RESTARTS))


def measure_gap(model: Model, roll: Roll, shape: tuple, t: np.ndarray, m: np.ndarray) -> float:
    """From the starts to T. `initial` takes the place of the first, and counts as a quarter."""
    t, m = np.append(0, t[1:]), np.vstack([model.initial, m[1:]])
    groups = zip(t.reshape(shape), m.reshape(*shape, model.size), strict=True)
    claimed, gaps = np.hstack(side_by_side([partial(_to_end, model, roll, *x) for x in groups]))
    paid = np.abs(claimed + gaps)
    is_mostly_zero = np.median(paid) < NOISE * paid.mean()
    errors = gaps / error_scales(paid, paid.mean() if is_mostly_zero else None)
    return float(np.nan_to_num(np.sqrt(np.mean(errors**2) + errors[0] ** 2 / 4), nan=1e300))


def _to_end(model: Model, roll: Roll, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    """phi and the gap at the starts (chains, k) that are reached. A chain takes its own in turn."""
    chains, count = np.arange(len(t))[:, None], t.shape[1]
    front = Front.at(t[:, 0], m[:, 0], np.full(len(t), GAP_TOLERANCE))
    begun, (claimed, gaps) = np.zeros((len(t), 1), int), np.zeros((2, *t.shape))
    for _ in range(MOST_CHUNKS * count):
        waiting = (begun + (front.age == 0)[:, None] + np.arange(RESTARTS)[None]) % count
        front, nodes = roll(front, t[chains, waiting], m[chains, waiting])
        fresh = nodes.age == 0
        place = begun + fresh.cumsum(axis=1) - 1
        chain, node = np.nonzero((fresh | (np.arange(fresh.shape[1]) == 0)[None]) & (place < count))
        at, of = (chain, node), (chain, place[chain, node])
        claimed[of] += fresh[at] * (nodes.value[at] - nodes.gap[at])
        gaps[of] += model.fading(nodes.t[at] - t[of]) * nodes.gap[at]
        begun = place[:, -1:] + 1
        if (begun[:, 0] + (front.age == 0) > count).all():
            break
    return np.array([claimed, gaps])[:, np.arange(count)[None] < begun]
