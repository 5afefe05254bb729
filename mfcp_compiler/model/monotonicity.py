"""Lasry and Lions's conditions for a game to have one equilibrium, as far as samples can show."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.model import Model
from mfcp_compiler.model.players import final_values, play

_ROUNDING = 1e-9
_NEAR = 0.02
"""Half of the pairs are this close, since a cost may fall in only a small region."""
_MOST_SEARCHED = 300
"""States, for which the worst direction is found from the whole Jacobian."""


class Breach(NamedTuple):
    """Two laws at which a condition fails."""

    t: float
    one: np.ndarray
    other: np.ndarray


class Monotonicity(NamedTuple):
    """Each is None where its condition holds."""

    rates: Breach | None
    """The rates do not depend on the law."""
    prices: Breach | None
    """Nor does what a change of control costs."""
    running: Breach | None
    """sum_i (f_i(m) - f_i(m')) (m_i - m'_i) is not negative."""
    terminal: Breach | None

    @property
    def holds(self) -> bool:
        return not any(self)


def monotonicity(model: Model, pairs: int = 64, seed: int = 0) -> Monotonicity:
    rng, space = np.random.default_rng(seed), model.state_space
    kinds = np.resize(["uniform", "blend"], pairs)
    one, other = (np.vstack([space.draw(rng, 1, kind) for kind in kinds]) for _ in range(2))
    one, other = (x + 1e-6 * (space.even[None] - x) for x in (one, other))
    t, shares = model.end * rng.random(pairs), rng.uniform(0.05, 0.95, (pairs, 2, 1))
    other[pairs // 2 :] = (one + _NEAR * (other - one))[pairs // 2 :]
    if model.size <= _MOST_SEARCHED:
        for k in range(pairs - 1, pairs // 2, -max(1, pairs // 16))[:8]:
            other[k] = _most_falling(model, t[k], one[k], int(rng.integers(2)))
    rows = int(np.clip(2**16 // model.entries, 1, 64))
    bounds = np.array([model.control_set.sample(x) for x in (0, 1)])
    scatter = rng.uniform(0.5, 1, (2, model.lower.size))
    breaches = in_batches(partial(_breaches, model, bounds, scatter), rows, t, one, other, shares)
    worst = np.nan_to_num(breaches).argmax(axis=0)
    return Monotonicity._make(
        Breach(t[k], one[k], other[k]) if column[k] > _ROUNDING else None
        for k, column in zip(worst, breaches.T, strict=True)
    )


def _most_falling(model: Model, t: float, m: np.ndarray, which: int) -> np.ndarray:
    """A law near m, in the direction in which f or g is least monotone."""
    slope = np.nan_to_num(
        _slopes(model, t, m, model.control_set.sample(0.37))[which], posinf=0, neginf=0
    )
    blocks = model.state_space.component
    same = blocks[:, None] == blocks[None]
    kept = np.eye(len(m)) - same / same.sum(axis=1, keepdims=True) * (not model.is_open)
    move = kept @ np.linalg.eigh(kept @ (slope + slope.T) @ kept)[1][:, 0]
    return m + move * np.min(m / (np.abs(move) + 1e-9)) / 2


@jax.jit
def _slopes(model: Model, t: Array, m: Array, u: Array) -> Array:
    return jax.jacfwd(
        lambda m: jnp.stack([play(model, t, m, u).costs.sum(0), final_values(model, m)])
    )(m)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0, 0))
def _breaches(
    model: Model, bounds: Array, scatter: Array, t: Array, one: Array, other: Array, shares: Array
) -> Array:
    """Of each condition, as a share of the size of its terms."""
    laws, (low, high) = jnp.stack([one, other]), bounds
    controls = jax.vmap(lambda x: low + x.reshape(low.shape) * (high - low))(shares * scatter)
    plays = jax.vmap(lambda m: jax.vmap(partial(play, model, t, m))(controls))(laws)
    costs, final = plays.costs.sum(axis=2), jax.vmap(partial(final_values, model))(laws)

    def share(x: Array, size: Array) -> Array:
        return x / (jnp.abs(size).max(initial=0) + 1e-300)

    crowding = costs[0] - costs[1]
    return jnp.stack(
        [
            share(jnp.abs(plays.rates[0] - plays.rates[1]).max(initial=0), plays.rates),
            share(jnp.abs(crowding[0] - crowding[1]).max(), costs),
            *(
                share((x[1] - x[0]) @ (one - other), x * jnp.abs(one - other).sum())
                for x in (costs[:, 0], final)
            ),
        ]
    )
