"""A model as a function of some of its numbers."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.model import Model
from mfcp_compiler.model.signs import edge_name, is_negative


class Variation(Protocol):
    """Its models share their compiled programs."""

    @property
    def model(self) -> Model:
        """As in the problem's file."""

    names: tuple[str, ...]
    usual: np.ndarray
    """The values in the problem's file. An array whose entries differ has NaN."""

    def at(self, values: np.ndarray) -> Model:
        """Raises a ProblemError where these values make no problem."""

    def traced(self, values: Array, like: Model) -> Model:
        """Under `jit`. Only the functions follow the values: all else is as in `like`."""

    def bounds(self, values: Array) -> tuple[Any, Any]:
        """Of the controls, under `jit`."""


def corners(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of a box: all of them or, of many, a sample that begins with the two extremes."""
    count = len(low)
    bits = np.arange(2 ** min(count, 6))[:, None] >> np.arange(count)[None] & 1
    if count > 6:
        bits = np.random.default_rng(0).integers(2, size=bits.shape)
        bits[0], bits[1] = 0, 1
    return np.where(bits, high[None], low[None])


def spelled(names: Sequence[str], values: Iterable[float]) -> str:
    return ", ".join(f"{name} = {x:.6g}" for name, x in zip(names, values, strict=True))


def require_rates(models: Variation, values: np.ndarray) -> None:
    """Refuse these rows of values if at one of them a rate is negative at the start."""
    for row in values:
        try:
            model = models.at(row)
        except ProblemError:
            continue
        tried = [_rates(model, model.initial, model.control_set.sample(x)) for x in (0, 0.37, 1)]
        rates = np.median(tried, axis=0)
        for edge in np.flatnonzero(is_negative(model, rates)):
            raise ProblemError(
                f"the rate {edge_name(model, int(edge))} turns negative on this range: it is "
                f"{rates[edge]:.4g} at {spelled(models.names, row)}, at the start and with the "
                "controls inside their bounds. Narrow the range."
            )


@jax.jit
def _rates(model: Model, m: Array, u: Array) -> Array:
    return model.graph.listed(model.field(0 * m[0], m, u).rates)
