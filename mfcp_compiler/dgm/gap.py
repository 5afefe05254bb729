"""The gap between phi and the cost of its own feedback, by which training is judged as it goes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mfcp_compiler.dgm.devices import side_by_side
from mfcp_compiler.dgm.rollouts import Front
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.model import Model

STARTS = 256
TOLERANCE = 0.002
MOST_CHUNKS = 12

Roll = Callable[[Front], tuple[Front, Any]]
"""One chunk of rollouts that are never cut short: the new front, and the nodes' values and gaps."""


def gap_starts(chains: int) -> int:
    return chains * int(np.clip(STARTS // chains, 1, 16))


def measure_gap(model: Model, roll: Roll, chains: int, t: np.ndarray, m: np.ndarray) -> float:
    """From the starts to T. `initial` takes the place of the first, and counts as a quarter."""
    t, m = np.append(0, t[1:]), np.vstack([model.initial, m[1:]])
    groups = zip(t.reshape(-1, chains), m.reshape(-1, chains, model.size), strict=True)
    claimed, gaps = np.hstack(side_by_side([partial(_to_end, model, roll, *x) for x in groups]))
    errors = gaps / error_scales(claimed + gaps)
    return float(np.nan_to_num(np.sqrt(np.mean(errors**2) + errors[0] ** 2 / 4), nan=1e300))


def _to_end(model: Model, roll: Roll, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    """phi at the starts, and the gap there."""
    front = Front.at(t, m, 0 * t + TOLERANCE)
    going, gaps, claimed = np.ones(len(t), bool), np.zeros(len(t)), None
    for chunk in range(1, MOST_CHUNKS + 1):
        fading = model.fading(front.t - t)
        front, nodes = roll(front)
        claimed = nodes.value[:, 0] - nodes.gap[:, 0] if claimed is None else claimed
        gaps[going] += (fading * nodes.gap[:, 0])[going]
        going &= front.age == chunk * nodes.gap.shape[1]
        if not going.any():
            break
    return np.array([claimed, gaps])
