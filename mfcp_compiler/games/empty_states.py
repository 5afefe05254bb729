"""A game has a U in an empty state too, where a cost such as log(m[i]) has no value."""

from functools import partial
from typing import NoReturn

import jax
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.players import final_values, play
from mfcp_compiler.planning.mesh import middles

_TRACES = (1e-50, 1e-40)
"""A cost that tells these masses apart has no limit at 0."""


def require_finite_where_empty(
    model: Model, times: np.ndarray, laws: np.ndarray, controls: np.ndarray
) -> None:
    """Along a flow. The generated code puts a floor under each mass, which must not show in U."""
    if not len(controls) or middles(laws).min() > _TRACES[0]:
        return
    rows = int(np.clip(2**16 // model.entries, 1, 64))
    flow = middles(times), middles(laws), controls
    one, other = (in_batches(partial(_costs, model, laws[-1], x), rows, *flow) for x in _TRACES)
    if not np.allclose(one, other, rtol=1e-3, atol=1e-3 * np.abs(other).max()):
        refuse_infinite(model, times[0], laws[0])


def refuse_infinite(model: Model, t: float, m: np.ndarray) -> NoReturn:
    raise ProblemError(
        f"an agent's least cost is not finite from {model.describe(t, m)}. A cost or a rate has "
        "no value on the way, as log(m[i]) has none in an empty state. Start with some mass in "
        "each state, or add a small number to the mass."
    )


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0))
def _costs(model: Model, last: Array, trace: Array, t: Array, m: Array, u: Array) -> Array:
    running = play(model, t, m.clip(trace), u).costs.sum(axis=0)
    return model.end * running + final_values(model, last.clip(trace))
