"""The model as one agent sees it, who is too small to move the law."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mfcp_compiler.model.model import Model


class Play(NamedTuple):
    """What a control does to an agent in each state. Mixing controls averages their plays."""

    rates: Array  # an edge array
    costs: Array  # (terms, d), per head, in the order of `Model.term_names`

    def drift(self, model: Model, m: Array) -> Array:
        return model.graph.drift(model.lifted(m), self.rates)

    def outlay(self, model: Model, values: Array) -> Array:
        """-dU/dt for an agent who plays so, (d,): f_i + sum_j Q_ij (U_j - U_i) - r U_i."""
        moved = model.graph.generator(self.rates, values)
        return self.costs.sum(axis=0) + moved - model.discount * values


def play(model: Model, t: Array, m: Array, u: Array) -> Play:
    m = model.lifted(m)
    costs = model.running_costs(t, m, u)
    listed = [jnp.broadcast_to(costs[name], m.shape) for name in sorted(costs)]
    return Play(model.rates(t, m, u), jnp.array(listed, m.dtype).reshape(-1, len(m)))


def best_reply(model: Model, t: Array, m: Array, values: Array) -> Play:
    return play(model, t, m, model.optimal_control(t, m, values))


def final_values(model: Model, m: Array) -> Array:
    """U at T."""
    return jnp.broadcast_to(model.terminal_costs(model.lifted(m)), m.shape)
