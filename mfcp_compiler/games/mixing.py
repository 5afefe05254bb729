"""Best replies that jump. Where agents are indifferent they mix, and no maximiser can say how."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.games.complementarity import Complementarity
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches
from mfcp_compiler.model.players import Play, play

_RAYS = 2
_SIZES = np.geomspace(1e-2, 1e3, 16)
"""Of the prices along a ray, over their usual size."""
_BISECTIONS = 32
_JUMP = 1e-3
"""The least, as a share of a control's range."""
_MOST_LEVELS = 4


class Mixture(NamedTuple):
    """The unknowns of a cell of time: the free controls, and then the weight of each chord.

    A control that enters linearly is its own mixture. One that takes a few levels and does not, as
    with a concave cost, has a chord between each two: a share of the agents takes the higher.
    """

    base: Any  # u, with each control that has chords at its lowest level
    slots: Any  # (free,), in the flattened u
    chord_slots: Any  # (chords,)
    chord_ends: Any  # (chords, 2)
    switches: Any  # for each unknown, whether agents only ever take its bounds

    @classmethod
    def of_all(cls, model: Model) -> Mixture:
        free = np.flatnonzero(model.lower < model.upper)
        return cls(model.control_set.project(0.0), free, free[:0], np.zeros((0, 2)), free < 0)

    @classmethod
    def of_none(cls, model: Model) -> Mixture:
        return cls.of_all(model)._replace(slots=np.zeros(0, int), switches=np.zeros(0, bool))

    def play(self, model: Model, t: Array, m: Array, x: Array) -> Play:
        flat, count = self._free(x), len(self.slots)

        def at(flat: Array) -> Play:
            return play(model, t, m, flat.reshape(self.base.shape))

        if count == len(x):
            return at(flat)
        moved = jax.vmap(lambda k, ends: jax.vmap(lambda y: at(flat.at[k].set(y)))(ends))
        return jax.tree.map(
            lambda base, ends: base + jnp.tensordot(x[count:], ends[:, 1] - ends[:, 0], 1),
            at(flat),
            moved(self.chord_slots, self.chord_ends),
        )

    def mean(self, x: Array) -> Array:
        """The control, averaged over the agents."""
        rises = x[len(self.slots) :] * (self.chord_ends[:, 1] - self.chord_ends[:, 0])
        return self._free(x).at[self.chord_slots].add(rises).reshape(self.base.shape)

    def unknowns(self, controls: np.ndarray) -> np.ndarray:
        """The inverse of `mean`, for controls (k, *u.shape)."""
        flat, (low, high) = controls.reshape(len(controls), -1), self.chord_ends.T
        weights = ((flat[:, self.chord_slots] - low) / (high - low)).clip(0, 1)
        return np.hstack([flat[:, self.slots], weights])

    def box(self, model: Model) -> Complementarity:
        free = np.reshape([model.lower, model.upper, model.control_set.width], (3, -1))
        whole = np.hstack(
            [free[:, self.slots], np.outer([0, 1, 1], np.ones(len(self.chord_slots)))]
        )
        return Complementarity(whole[:2], whole[2])

    def _free(self, x: Array) -> Array:
        return jnp.ravel(self.base).at[self.slots].set(x[: len(self.slots)])


def mixture_of(model: Model, price: float) -> Mixture | None:
    """None if the best reply is continuous in the prices, whose usual size is given."""
    whole = Mixture.of_all(model)
    if not len(whole.slots):
        return None
    rng, sizes = np.random.default_rng(0), price * np.append(-_SIZES[::-1], _SIZES)
    laws = model.state_space.draw(rng, _RAYS, "uniform")
    times, rays = model.end * rng.random(_RAYS), rng.normal(size=(_RAYS, 2, *model.graph.shape))
    rays[:, 0] *= price
    rows, width = int(np.clip(2**16 // model.entries, 1, len(sizes) - 1)), model.control_set.width
    found = [
        in_batches(partial(_narrowed, model, width, *ray), rows, sizes[:-1], sizes[1:])
        for ray in zip(times, laws, rays, strict=True)
    ]
    changes, seen = (np.concatenate(x) for x in zip(*found, strict=True))
    if not (changes > _JUMP).any():
        return None
    seen = seen.reshape(-1, model.lower.size)
    levels = {k: np.unique(seen[np.isfinite(seen[:, k]), k]) for k in whole.slots}
    levels = {k: x for k, x in levels.items() if 1 < len(x) <= _MOST_LEVELS}
    chords = _with_chords(whole, levels)
    is_exact = partial(_is_exact, model, times[0], laws[0], chords)
    if levels and (any(len(x) > 2 for x in levels.values()) or not is_exact(0.4)) and is_exact(1):
        return chords
    return whole._replace(switches=np.isin(whole.slots, list(levels)))


def _with_chords(whole: Mixture, levels: dict[int, np.ndarray]) -> Mixture:
    base, free = whole.base.copy(), whole.slots[~np.isin(whole.slots, list(levels))]
    base.flat[list(levels)] = [x[0] for x in levels.values()]
    rows = np.reshape([(k, *ends) for k, x in levels.items() for ends in pairwise(x)], (-1, 3))
    switches = np.arange(len(free) + len(rows)) >= len(free)
    return Mixture(base, free, rows[:, 0].astype(int), rows[:, 1:], switches)


def _is_exact(model: Model, t: float, m: np.ndarray, chords: Mixture, weight: float) -> bool:
    """Whether chords of this weight give the play of their mean.

    At 1 that shows that the controls act apart, and short of 1 that they need no chords.
    """
    x = chords.unknowns(model.control_set.sample(0.37)[None])[0]
    x[len(chords.slots) :] = weight
    pairs = zip(*jax.device_get(_both_plays(model, chords, t, m, x)), strict=True)
    return all(np.abs(a - b).max(initial=0) <= 1e-9 * np.abs(a).max(initial=0) for a, b in pairs)


@jax.jit
def _both_plays(model: Model, chords: Mixture, t: Array, m: Array, x: Array) -> tuple[Play, Play]:
    return chords.play(model, t, m, x), play(model, t, m, chords.mean(x))


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, None, None, 0, 0))
def _narrowed(
    model: Model, width: Array, t: Array, m: Array, ray: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """Bisect towards the larger change of the reply. Gives what is left of it, and two replies."""

    def change(one: Array, other: Array) -> Array:
        return jnp.nan_to_num(jnp.abs(one - other) / (width + jnp.abs(one))).max()

    def narrow(turn: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ends, replies = state
        size = jnp.where(turn < 2, ends[turn % 2], ends.mean())
        u = model.control_at_prices(t, m, ray[0] + size * ray[1])
        nearer = (change(replies[1], u) < change(replies[0], u)).astype(turn.dtype)
        side = jnp.where(turn < 2, turn, nearer)
        return ends.at[side].set(size), replies.at[side].set(u)

    start = jnp.stack([low, high]), jnp.zeros((2, *width.shape))
    replies = jax.lax.fori_loop(0, 2 + _BISECTIONS, narrow, start)[1]
    return change(*replies), replies
