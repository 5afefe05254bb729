"""The N-agent equation, for a V whose differences are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.equations import n_agent

AGENTS, STATES = 20, 12
COUNTS = np.array([5, 0, 3, 1, 1, 2, 0, 4, 1, 1, 1, 1])
CURVE = np.cos(np.add.outer(np.arange(STATES), np.arange(STATES)) ** 2)


def value(t, m):
    return t + m @ CURVE @ m


@pytest.fixture(scope="module")
def model():
    return mfcp.compile(mfcp.load("poster", states=STATES))


def true_prices(model):
    moves = np.eye(STATES)[model.graph.target] - np.eye(STATES)[model.graph.source]
    there = [value(0, (COUNTS + move) / AGENTS) for move in moves]
    return AGENTS * (np.array(there) - value(0, COUNTS / AGENTS)) * (COUNTS[model.graph.source] > 0)


def test_a_dense_graph_takes_two_passes_a_state(model):
    z = n_agent.prices(model, AGENTS, value, 0.0, jnp.asarray(COUNTS / AGENTS))
    assert n_agent.passes(model) == 2 * STATES
    assert model.graph.listed(z) == pytest.approx(true_prices(model), abs=6 / AGENTS)


def test_sampled_edges_leave_the_residual_unbiased(model):
    """The prices that are given are far off, and the sampled edges make up for it."""
    t, m, u = jnp.zeros(()), jnp.asarray(COUNTS / AGENTS), jnp.full(model.lower.shape, 0.5)
    keys = jax.random.split(jax.random.key(0), 4000)
    found = jax.vmap(lambda key: n_agent.jumps(model, AGENTS, value, t, m, 1 + 0 * u, u, key))(keys)
    found = jax.device_get(found)
    true = 1 + found.flux[0] @ true_prices(model) + found.terms[0].sum()
    assert found.residual.mean() == pytest.approx(true, abs=4 * found.residual.std() / 4000**0.5)
    assert found.residual.std() / 4000**0.5 < 0.1
