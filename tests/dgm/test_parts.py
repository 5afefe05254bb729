"""The engine's hand-made derivatives and integrals, each against a second route."""

from dataclasses import replace
from functools import partial

import hand_models
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from mfcp_compiler.dgm import Settings, features, jacobian, rollouts
from mfcp_compiler.dgm.gap import measure_gap
from mfcp_compiler.dgm.gauss_newton import GaussNewton
from mfcp_compiler.dgm.losses import Points, PosterLoss, Targets, row_values
from mfcp_compiler.dgm.networks import ValueFunction, initial_weights
from mfcp_compiler.dgm.replay import ReplayBuffer
from mfcp_compiler.dgm.scales import Scales, error_scales
from mfcp_compiler.dgm.shared_network import SharedNetwork
from mfcp_compiler.dgm.signals import Signals
from mfcp_compiler.dgm.stepping import Schedule
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow, follow_all
from mfcp_compiler.verify.feedback import feedback

MODEL = replace(hand_models.weighted(4), discount=0.7)
SCALES = Scales(20, 1, True, [], [])
LOSS = PosterLoss(MODEL, sup=False)


def perturbed(model):
    signals = Signals(model, 20, model.timeline.nodes(), np.zeros((1, 2, 0)))
    network, rng = SharedNetwork.sized(model, SCALES, signals, 4), np.random.default_rng(1)
    weights = initial_weights(network, rng)
    return ValueFunction(
        {k: w + 0.1 * rng.normal(size=w.shape) for k, w in weights.items()}, network
    )


@pytest.fixture(scope="module")
def phi():
    return perturbed(MODEL)


@pytest.fixture(scope="module")
def batch():
    rng = np.random.default_rng(2)
    return Points(rng.random(7), *rng.dirichlet(np.ones(4), (2, 7)))


@pytest.fixture(scope="module")
def rows(phi, batch):
    return jax.jit(LOSS.rows)(phi, batch)[0]


def test_any_weights_meet_the_terminal_condition(phi, batch):
    values = jax.jit(jax.vmap(phi.value))(np.ones(7), batch.m)
    assert np.allclose(values, 10 * np.sum(batch.m**2, axis=1), rtol=1e-15, atol=0)


@pytest.mark.parametrize(("other", "alike"), [(7, True), (1, False)])
def test_the_network_tells_apart_just_the_states_of_different_classes(other, alike):
    value = jax.jit(perturbed(hand_models.weighted(42)).value)
    m = np.append([0.5], np.full(41, 0.5 / 41))
    assert np.isclose(value(0.3, m), value(0.3, np.roll(m, other)), rtol=1e-12) == alike


def test_the_rows_are_the_hjb_residual(phi, batch, rows):
    def residual(t, m):
        value, (rate, p) = jax.value_and_grad(phi.value, (0, 1))(t, m)
        return rate - 0.7 * value - MODEL.hamiltonian(t, m, p)

    expected = jax.jit(jax.vmap(residual))(batch.t, batch.m)
    assert np.allclose(jax.jit(row_values)(phi, rows), expected, atol=1e-10)


@pytest.mark.parametrize("tile", [2, 56], ids=["ragged tiles", "one tile"])
def test_the_layers_give_the_gram_matrix_of_the_jacobian(phi, rows, tile, monkeypatch):
    monkeypatch.setattr(jacobian, "TILE", tile)
    flat, unravel = ravel_pytree(phi.weights)
    whole = jax.jit(jax.jacrev(lambda w: row_values(replace(phi, weights=unravel(w)), rows)))(flat)
    layers = jax.jit(jacobian.linearise)(phi, rows)[1]
    gram = jax.jit(lambda: jacobian.upper_gram(layers.values(), len(whole)))()
    assert np.allclose(np.triu(gram), np.triu(whole @ whole.T), rtol=1e-10, atol=1e-10)


def test_a_gauss_newton_step_that_makes_the_rows_worse_is_not_taken(phi, batch):
    optimiser, batches = GaussNewton(), jax.tree.map(lambda x: x[None], batch)
    memory = optimiser.initial_memory(phi.weights)

    @jax.jit
    def moves(rate):
        now = Schedule(rate, 1.0, {}, 0)
        return (
            optimiser.step(LOSS, phi, memory, batches, now).weights["out"] != phi.weights["out"]
        ).any()

    assert [bool(moves(rate)) for rate in (0.3, -0.3, np.nan)] == [True, False, False]


def test_the_derivative_of_the_modes():
    m, change = np.random.default_rng(0).random((2, 4))
    modes = jax.jit(lambda m: features.modes(7, m, jnp.full(4, 0.25), jnp.full(4, 1.5)))
    above, below = (modes(m + h * change) for h in (1e-6, -1e-6))
    assert np.allclose(jax.jvp(modes, (m,), (change,))[1], (above - below) / 2e-6, atol=1e-6)


@pytest.mark.slow
def test_fine_rollouts_give_the_cost_and_the_costate_of_the_feedback(phi, monkeypatch):
    """The costate is the slope of the cost with the controls held as they were."""
    for name, value in {"FEWEST_STEPS": 1500, "MEMORY": 1.0, "LARGEST_ERROR": 1e9}.items():
        monkeypatch.setattr(rollouts, name, value)
    t, m = 0.6, np.array([0.6, 0.1, 0.2, 0.1])
    never = rollouts.Restarts(np.array([t]), m[None], np.ones(1), np.full(700, np.inf))
    roller = jax.jit(rollouts.Roller(MODEL, replace(SCALES, fastest=2e3), keeps_controls=True))
    nodes = roller(phi, rollouts.Front.at(np.array(t), m, np.ones(())), never)[1]
    paid = follow(MODEL, phi.control, t, m).cost
    assert abs(nodes.gap[0]) > 0.1
    assert abs(nodes.value[0] - paid) < 0.005 * abs(nodes.gap[0])

    count = np.flatnonzero(nodes.age == 0)[1]
    times, held = nodes.t[:count], jax.vmap(phi.control)(nodes.t, nodes.m)[:count]

    def cost(m):
        def step(m, given):
            field = MODEL.field(given[0], m, given[2])
            return m + given[1] * field.drift, given[1] * MODEL.fading(given[0] - t) * field.cost

        last, costs = jax.lax.scan(step, m, (times, jnp.diff(times, append=1.0), held))
        return costs.sum() + MODEL.fading(1 - t) * MODEL.terminal_cost(last)

    true, own = np.diff(jax.grad(cost)(m)), np.diff(phi.gradient(t, m))
    assert np.abs(np.diff(nodes.costate[0]) - true).max() < 0.03 * np.abs(own - true).max()


@pytest.mark.parametrize("nodes", [24, 200], ids=["flows span chunks", "a chunk holds many"])
def test_the_gap_is_that_to_the_cost_of_the_feedback(phi, nodes):
    rng, roller = np.random.default_rng(3), rollouts.Roller(MODEL, SCALES, keeps_controls=True)
    t, m = np.append(0, rng.random(5)), np.vstack([MODEL.initial, rng.dirichlet(np.ones(4), 5)])
    chunk = jax.jit(jax.vmap(partial(roller, phi)))

    def roll(front, t, m):
        restarts = rollouts.Restarts(t, m, 0 * t + 1e-4, np.full((2, nodes), np.inf))
        return jax.device_get(chunk(front, restarts))

    paid = np.array([flow.cost for flow in follow_all(MODEL, feedback(phi), t, m)])
    errors = (paid - jax.vmap(phi.value)(t, m)) / error_scales(paid)
    true = np.sqrt(np.mean(errors**2) + errors[0] ** 2 / 4)
    assert measure_gap(MODEL, roll, (1, 2, 3), t, m) == pytest.approx(true, rel=0.1)


def test_the_replay_buffer_forgets_the_oldest_and_draws_by_the_odds():
    def nodes(*times):
        return Targets(*[np.array(times)] * len(Targets._fields))

    buffer = ReplayBuffer(nodes(0.0), 4)
    for first in (1.0, 3.0, 5.0):
        buffer.add(nodes(first, first + 1), np.array([1.0, 4.0]))
    drawn = buffer.targets.t[buffer.draw(np.random.default_rng(0), (2, 5))]
    assert sorted(drawn.ravel().tolist()) == [3, 4, 4, 4, 4, 5, 6, 6, 6, 6]


@pytest.mark.parametrize(
    "bad", [{"method": "magic"}, {"steps": -1}, {"seconds": float("nan")}, {"batch": 2.5}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ProblemError, match=next(iter(bad))):
        Settings(**bad)
