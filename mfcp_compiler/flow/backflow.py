"""Refuses a flow on which a rate is negative or infinite."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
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
    size, held = int(np.clip(2**14 // model.entries, 1, 64)), iter(controls)
    parts = (
        in_batches(
            partial(_extremes, model),
            size,
            times[k : k + size],
            laws[k : k + size],
            np.array(list(islice(held, size))),
        )
        for k in range(0, len(times), size)
    )
    seen = _Extremes(*np.hstack(list(parts)))
    backward = is_negative(model, seen.least_flux, seen.largest_flux.max(), _OVERSHOOT)
    leaks = (np.abs(laws.sum(axis=1) - 1) > _LEAK) & (not model.is_open)
    endless = is_infinite(model, seen.highest_rate) | leaks
    for k in np.flatnonzero(backward | endless):
        place = f"{model.describe(times[k], laws[k])}, which this flow reaches"
        if backward[k]:
            raise bad_rate(model, int(seen.least_edge[k]), seen.its_rate[k], place)
        raise bad_rate(model, int(seen.highest_edge[k]), np.inf, place)


class _Extremes(NamedTuple):
    least_flux: Any
    least_edge: Any
    its_rate: Any
    largest_flux: Any
    highest_edge: Any
    highest_rate: Any


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _extremes(model: Model, t: Array, m: Array, u: Array) -> _Extremes:
    graph, rates = model.graph, model.field(t, m, u).rates
    rates, flux = graph.listed(rates), graph.listed(graph.fluxes(m, rates))
    least = flux.argmin()
    return _Extremes(flux[least], least, rates[least], flux.max(), rates.argmax(), rates.max())
