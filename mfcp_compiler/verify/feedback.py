"""A trained value function in its problem's own terms, whatever it was trained on."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.equations.embedding import PENALTY, Embedding
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.flow.keeping import measured
from mfcp_compiler.model import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Embedded:
    """After its masses, a point may hold what is left of each budget."""

    phi: ValueFunction
    embedding: Embedding = field(metadata={"static": True})

    def value(self, t: Array, m: Array) -> Array:
        return self.phi.value(t, self._placed(m))

    def gradient(self, t: Array, m: Array) -> Array:
        return jax.grad(self.value, 1)(t, jnp.asarray(m, float))[: self.embedding.model.size]

    def control(self, t: Array, m: Array) -> Array:
        return self.phi.control(t, jnp.maximum(self._placed(m), 0))

    def _placed(self, m: Array) -> Array:
        return self.embedding.embedded(jnp.asarray(m, float))


Learned = ValueFunction | Embedded


def feedback(learned: Learned) -> Partial:
    """Its `control`, in the form whose flows are compiled once for all weights."""
    return Partial(_control, learned)


def trained_on(learned: Learned) -> ValueFunction:
    return learned.phi if isinstance(learned, Embedded) else learned


def trained_model(model: Model, learned: Learned) -> Model:
    return learned.embedding.closed if isinstance(learned, Embedded) else model


def placed(learned: Learned, points: np.ndarray) -> np.ndarray:
    """The laws, in the model that was trained on, at some points of the problem."""
    if isinstance(learned, Embedded):
        return np.maximum(learned.embedding.embedded(points), 0)
    return points


def follow_learned(
    model: Model, learned: Learned, t: float, point: np.ndarray, **options: Any
) -> Flow:
    phi, closed = trained_on(learned), trained_model(model, learned)
    flow = follow(closed, feedback(phi), t, placed(learned, point), **options)
    return own_flow(model, learned, flow)


def own_flow(model: Model, learned: Learned, flow: Flow) -> Flow:
    """A flow of the model that was trained on, as one of the problem, with its violations."""
    if not isinstance(learned, Embedded):
        return measured(model, flow)
    embedding, terms, reason = learned.embedding, dict(flow.terms), flow.reason
    laws, left = embedding.split(flow.laws)
    terms.pop(PENALTY, None)
    if np.isfinite(flow.cost) and any(embedding.extent.penalties):
        fading = model.fading(flow.times[-1] - flow.times[0])
        terms["terminal"] = float(fading * model.terminal_cost(jnp.asarray(laws[-1])))
    if embedding.runs_dry(flow.laws):
        terms, reason = (
            dict.fromkeys(terms, np.nan),
            "the population grows far beyond the trained region",
        )
    parts = {"laws": laws, "left": left if left.size else None, "terms": terms, "reason": reason}
    return measured(model, replace(flow, **parts, policy=feedback(learned), model=model))


def _control(learned: Learned, t: Array, m: Array) -> Array:
    return learned.control(t, m)
