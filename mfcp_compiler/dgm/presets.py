"""The two methods, as values of one record of parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfcp_compiler.dgm.first_order import Adam, Sgd, Soap
from mfcp_compiler.dgm.gauss_newton import GaussNewton
from mfcp_compiler.dgm.rollout_source import Rollouts
from mfcp_compiler.dgm.sources import UniformPoints
from mfcp_compiler.dgm.stepping import Optimiser

OPTIMISERS: dict[str, Callable[[], Optimiser]] = {
    "soap": Soap,
    "gauss-newton": GaussNewton,
    "adam": Adam,
    "sgd": Sgd,
}
DECAY = 0.8
"""The share of a round over which the learning rate falls to 0."""


@dataclass(frozen=True)
class Preset:
    network: str
    optimisers: tuple[str, ...]
    """A second one is tried after the first, and takes over if it gains more."""
    source: Callable[..., Any]
    decay: Callable[[np.ndarray], np.ndarray]
    """From the share of a round that is spent to the share of the learning rate."""
    in_rounds: bool
    """Whether the budget is spent in ever longer rounds, with the gap measured after each."""
    tolerance: float
    batch: int | None = None
    """By default, the optimiser's own."""
    steps: int | None = None
    """In an ordinary training. By default, as many as a fixed amount of work allows."""


PRESETS = {
    "tuned": Preset(
        network="shared",
        optimisers=("soap", "gauss-newton"),
        source=Rollouts,
        decay=lambda share: np.minimum(np.minimum(0.02 + 20 * share, 1), (1 - share) / DECAY),
        in_rounds=True,
        tolerance=1e-26,
    ),
    "poster": Preset(
        network="plain",
        optimisers=("sgd",),
        source=UniformPoints,
        decay=lambda share: 0.1**share,
        in_rounds=False,
        tolerance=1e-6,
        batch=10_000,
        steps=2000,
    ),
}
