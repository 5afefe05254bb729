"""The classical Runge-Kutta step that both planners take, and how long it may be."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model import Model
from mfcp_compiler.model.model import Field

TRACE = 1e-100
"""A mass put in each empty state, so that its controls are still improved before mass arrives."""
_NOTHING = 1e-40
"""A mass whose growth needs no steps, since it may be only the model's floor."""
MOST_STEPS = 200_000

Slopes = tuple[Array, Array]
"""Of the state, and of the terms paid."""


def instant(model: Model, h: Array) -> Array:
    """Data may jump at either end of a step, so they are read this far inside."""
    return jnp.minimum(1e-14 * model.end, h / 2)


def terms_of(model: Model, field: Field, blur: Any) -> Array:
    """A smoothed problem splits its cost in another way, so all of that goes to the first term."""
    if blur is None:
        return field.listed_terms
    return field.cost * np.eye(len(model.term_names) - 1, 1)[:, 0]


def stages(
    model: Model, field: Callable[[Array, Array], Slopes], t: Array, end: Array, x: Array
) -> list[Slopes]:
    h = end - t
    found = [field(t + instant(model, h), x)]
    for time, length in ((t + h / 2, h / 2), (t + h / 2, h / 2), (end - instant(model, h), h)):
        found.append(field(time, x + length * found[-1][0]))
    return found


def change(found: Sequence[Slopes], h: Array, share: float = 1.0) -> Any:
    """Over a share of the step. Short of the whole, it is of third order."""
    if share == 1:
        return jax.tree.map(lambda a, b, c, d: h / 6 * (a + 2 * (b + c) + d), *found)
    cube = 2 * share**3 / 3
    first, inner, last = share - 1.5 * share**2 + cube, share**2 - cube, cube - share**2 / 2
    return jax.tree.map(lambda a, b, c, d: h * (first * a + inner * (b + c) + last * d), *found)


def third_order(found: Sequence[Slopes], h: Array, d: int) -> Array:
    return h * jnp.abs(found[2][0] - found[1][0])[:d].sum()


def error_ratio(
    model: Model, t: Array, h: Array, laws: tuple, u: Array, third: Array, start: Any, limit: Any
) -> Array:
    """How many times too long a step between two laws is, for stability or for accuracy.

    `limit` is the longest step that is accurate enough, in units of the flow's own time scale.
    """
    (m, new), growing = laws, model.growing_sets.astype(float)
    leaving = model.graph.outgoing(jnp.abs(model.field(t, jnp.maximum(m, TRACE), u).rates)).max()
    fading = h * model.discount * model.fading((t - start) / 4)
    growth = jnp.nan_to_num(jnp.log((growing @ new + _NOTHING) / (growing @ m + _NOTHING))).max(
        initial=0
    )
    heads = jnp.maximum(m.sum(), new.sum()) + model.initial.sum() / 100 if model.is_open else 1
    moved = jnp.stack([jnp.cbrt(4 * third / heads), fading, growth]).max()
    return jnp.maximum(h * leaving, moved / limit)
