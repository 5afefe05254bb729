"""Refuses a flow on which a rate is negative or infinite."""

from collections.abc import Iterable
from functools import partial

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfcp_compiler.model import Model
from mfcp_compiler.model.signs import bad_rate, is_infinite, is_negative

_OVERSHOOT = 1e-4
"""The share of the largest flux by which a step may pass the point where a rate vanishes."""
_LEAK = 1e-3


def require_no_backflow(
    model: Model, times: np.ndarray, laws: np.ndarray, controls: Iterable[ArrayLike]
) -> None:
    """At the times (k,) of a flow, with its laws (k, d) and its control at each."""
    if not (len(times) and len(model.graph.source)):
        return
    points = zip(times, laws, controls, strict=True)
    least, largest, *edges = np.array([_extremes(model, *point) for point in points]).T
    backward = is_negative(model, least, largest.max(), _OVERSHOOT)
    endless = is_infinite(model, edges[3]) | (np.abs(laws.sum(axis=1) - 1) > _LEAK)
    for k in np.flatnonzero(backward | endless):
        law = np.array2string(laws[k], precision=4, threshold=12)
        place = f"t = {times[k]:.6g}, m = {law}, which this flow reaches"
        edge, rate = edges[:2] if backward[k] else edges[2:]
        raise bad_rate(model, int(edge[k]), rate[k], place)


@partial(jax.jit, static_argnums=0)
def _extremes(model: Model, t: Array, m: Array, u: Array) -> tuple[Array, ...]:
    """The least and the largest flux, the edge and rate of the least, and of the highest rate."""
    rates = model.graph.listed(model.field(t, m, u).rates)
    flux = m[model.graph.source] * rates
    return flux.min(), flux.max(), flux.argmin(), rates[flux.argmin()], rates.argmax(), rates.max()
