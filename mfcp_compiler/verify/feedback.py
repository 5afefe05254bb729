"""A trained value function in its problem's own terms, whatever it was trained on."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.dgm.game_rollouts import corrected_values
from mfcp_compiler.dgm.networks import MasterFunction
from mfcp_compiler.equations.embedding import PENALTY, Embedding
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.flow.keeping import measured
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.verify.aiming import Aiming

FOLLOWED = 1e-7
"""The tolerance of a flow whose cost is told as V."""
_SWEEPS, _GRID = 3, 33


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Embedded:
    """After its masses, a point may hold what is left of each budget, and then the dials.

    Without dials it takes the network's own guess at them, where its value is greatest.
    """

    phi: ValueFunction
    embedding: Embedding = field(metadata={"static": True})
    values: Any
    """Of the varied parameters."""

    def value(self, t: Array, m: Array) -> Array:
        return self._own_value(t, self.placed(t, m))

    def gradient(self, t: Array, m: Array) -> Array:
        return jax.grad(self.value, 1)(t, jnp.asarray(m, float))[: self.embedding.model.size]

    def control(self, t: Array, m: Array) -> Array:
        return self.phi.control(t, jnp.maximum(self.placed(t, m), 0))

    def guessed_dials(self, t: Array, x: Array) -> Array:
        """One dial after another, on a grid that then narrows."""
        embedding, count = self.embedding, len(self.embedding.dials)
        x = jax.lax.stop_gradient(x)

        def turn(step: Array, dials: Array) -> Array:
            k, reach = step % count, jnp.where(step < (_SWEEPS - 1) * count, 1, 2 / _GRID)
            grid = jnp.clip(dials[k] + reach * jnp.linspace(-1, 1, _GRID), 0, 1)
            laws = jax.vmap(lambda y: embedding.turned(x, dials.at[k].set(y)))(grid)
            return dials.at[k].set(grid[jax.vmap(self._own_value, (None, 0))(t, laws).argmax()])

        return jax.lax.fori_loop(0, _SWEEPS * count, turn, embedding.dials_of(x))

    def _own_value(self, t: Array, x: Array) -> Array:
        return self.embedding.own_value(t, x, self.phi.value(t, x).astype(float))

    def placed(self, t: Array, m: Array) -> Array:
        embedding, model = self.embedding, self.embedding.model
        x = embedding.embedded(jnp.asarray(m, float), jnp.asarray(self.values, float))
        if len(embedding.dials) and len(m) <= model.size + len(model.allowances):
            return embedding.turned(x, self.guessed_dials(t, x))
        return x


Learned = ValueFunction | Embedded


def feedback(learned: Learned, dials: Any = ()) -> Partial:
    """Its `control`, in the form whose flows are compiled once for all weights."""
    return Partial(_control, learned, np.array(dials, float))


def is_game(learned: Learned) -> bool:
    return isinstance(trained_on(learned), MasterFunction)


def values_at(learned: Learned, t: Array, m: Array) -> Array:
    """A game's U at a law of the problem."""
    return by_state(learned, t, learned.placed(t, m) if isinstance(learned, Embedded) else m)


def by_state(learned: Learned, t: Array, x: Array) -> Array:
    """A game's U in the problem's own terms, at a law of the model that was trained on."""
    values = corrected_values(trained_on(learned), t, x)
    if not isinstance(learned, Embedded):
        return values
    return values[: learned.embedding.model.size] / learned.embedding.units


def is_followed(learned: Learned) -> bool:
    return isinstance(learned, Embedded) and learned.embedding.is_followed


def trained_on(learned: Learned) -> ValueFunction:
    return learned.phi if isinstance(learned, Embedded) else learned


def trained_model(model: Model, learned: Learned) -> Model:
    return learned.embedding.closed if isinstance(learned, Embedded) else model


def placed(learned: Learned, points: np.ndarray, values: Any = None) -> np.ndarray:
    """The laws, in the model that was trained on, at some points of the problem."""
    if isinstance(learned, Embedded):
        values = learned.values if values is None else values
        return np.maximum(learned.embedding.embedded(points, values), 0)
    return points


def at_values(learned: Learned, values: Any) -> Learned:
    return replace(learned, values=values) if isinstance(learned, Embedded) else learned


def follow_learned(
    model: Model, learned: Learned, t: float, point: np.ndarray, **options: Any
) -> Flow:
    return own_flow(model, learned, shots(model, learned, t, placed(learned, point), **options)[0])


def shots(model: Model, learned: Learned, t: float, x: np.ndarray, **options: Any) -> list[Flow]:
    """The flow in the model that was trained on, and after it any that were tried to aim it."""
    flow_from = partial(follow, trained_model(model, learned), feedback(trained_on(learned)), t)
    if not (isinstance(learned, Embedded) and len(learned.embedding.dials)):
        return [flow_from(x, **options)]
    embedding = learned.embedding

    def shoot(dials: np.ndarray) -> tuple[Flow, np.ndarray]:
        flow = flow_from(embedding.turned(x, dials), **options)
        return flow, np.asarray(_misses(embedding, flow.laws[-1]))

    return Aiming(shoot, embedding.dials.signed).flows(np.array(_guessed_dials(learned, t, x)))


def aimed(
    model: Model, learned: Learned, t: np.ndarray, points: np.ndarray, values: Any = None
) -> np.ndarray:
    """The points, each with the dials at which its flow meets the targets."""
    if not (isinstance(learned, Embedded) and len(learned.embedding.dials)):
        return points
    tried = on_threads(
        partial(shots, model, learned, tolerance=FOLLOWED), t, placed(learned, points, values)
    )
    return np.hstack([points, [learned.embedding.dials_of(x[0].laws[0]) for x in tried]])


def own_flow(model: Model, learned: Learned, flow: Flow) -> Flow:
    """A flow of the model that was trained on, as one of the problem, with its violations."""
    if not isinstance(learned, Embedded):
        return measured(model, flow)
    embedding, reason, unit = learned.embedding, flow.reason, learned.embedding.unit(flow.laws[0])
    model = embedding.model_at(flow.laws[0]) if embedding.varied else model
    learned = replace(learned, values=embedding.values_of(flow.laws[0]))
    terms = {name: float(unit * paid) for name, paid in flow.terms.items()}
    laws, left = embedding.split(flow.laws)
    terms.pop(PENALTY, None)
    if np.isfinite(flow.cost) and embedding.is_followed:
        fading = model.fading(flow.times[-1] - flow.times[0])
        terms["terminal"] = float(fading * model.terminal_cost(jnp.asarray(laws[-1])))
    if embedding.runs_dry(flow.laws):
        terms, reason = (
            dict.fromkeys(terms, np.nan),
            "the population grows far beyond the trained region",
        )
    parts = {"laws": laws, "left": left if left.size else None, "terms": terms, "reason": reason}
    policy = feedback(learned, embedding.dials_of(flow.laws[0]))
    return measured(
        model, replace(flow, **parts, error=unit * flow.error, policy=policy, model=model)
    )


def _control(learned: Learned, dials: Array, t: Array, m: Array) -> Array:
    return learned.control(t, jnp.append(m, dials))


_guessed_dials = jax.jit(Embedded.guessed_dials)
_misses = jax.jit(Embedding.misses, static_argnums=0)
