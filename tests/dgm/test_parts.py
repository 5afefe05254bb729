"""The engine's hand-made derivatives and integrals, each against a second route."""

from dataclasses import replace

import hand_models
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from mfcp_compiler.dgm import Settings, jacobian, trail
from mfcp_compiler.dgm import rollouts as flows
from mfcp_compiler.dgm.gauss_newton import gauss_newton_step
from mfcp_compiler.dgm.pooling import Pool
from mfcp_compiler.dgm.recipe import choose_recipe, keeps_old_flows
from mfcp_compiler.dgm.rows import build_rows, row_values
from mfcp_compiler.dgm.trainer import Trainer
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow


@pytest.fixture(scope="module")
def trainer():
    model = replace(hand_models.weighted(4), discount=0.7)
    trainer = Trainer(model, Settings(width=4, batch=16))
    trainer.tally.scale = 1.0
    return trainer


@pytest.fixture(scope="module")
def phi(trainer):
    rng = np.random.default_rng(1)
    weights = {name: w + 0.1 * rng.normal(size=w.shape) for name, w in trainer.weights.items()}
    return replace(trainer.phi, weights=weights)


@pytest.fixture(scope="module")
def batch(trainer):
    return trainer.sampler.uniform(np.random.default_rng(2), 6, 3)


@pytest.fixture(scope="module")
def rows(phi, batch):
    return jax.jit(build_rows)(phi, batch)[0]


def test_any_weights_meet_the_terminal_condition(phi, batch):
    values = jax.jit(jax.vmap(phi.value))(np.ones(6), batch.m)
    assert np.allclose(values, 10 * np.sum(batch.m**2, axis=1), rtol=1e-15, atol=0)


def test_the_rows_are_the_hjb_residual(phi, batch, rows):
    def residual(t, m):
        value, (rate, p) = jax.value_and_grad(phi.value, (0, 1))(t, m)
        return -rate + 0.7 * value + phi.network.model.hamiltonian(t, m, p)

    expected = jax.jit(jax.vmap(residual))(batch.t, batch.m)
    values = jax.jit(lambda w: row_values(phi.network, w, rows))(phi.weights)
    assert np.allclose(values, np.append(-expected, np.zeros(3)), atol=1e-10)


@pytest.mark.parametrize("tile", [2, 56], ids=["ragged tiles", "one tile"])
def test_the_layers_give_the_gram_matrix_of_the_jacobian(phi, rows, tile, monkeypatch):
    monkeypatch.setattr(jacobian, "TILE", tile)
    flat, unravel = ravel_pytree(phi.weights)
    whole = jax.jit(jax.jacrev(lambda w: row_values(phi.network, unravel(w), rows)))(flat)
    layers = jax.jit(lambda w: jacobian.linearise(phi.network, w, rows))(phi.weights)[1]
    gram = jax.jit(lambda: jacobian.upper_gram(layers.values(), len(whole)))()
    assert np.allclose(np.triu(gram), np.triu(whole @ whole.T), rtol=1e-10, atol=1e-10)


def test_a_step_that_makes_the_rows_worse_is_unsound(phi, rows):
    still = jax.tree.map(np.zeros_like, phi.weights)
    step = jax.jit(
        lambda rate: gauss_newton_step(phi.network, phi.weights, still, rows, rate, 3, 1.0)
    )
    assert [bool(step(rate).sound) for rate in (0.3, -0.3, np.nan)] == [True, False, False]


@pytest.mark.parametrize("classes", [[0, 0, 0, 0], [0, 1, 0, 1], [0, 1, 2, 3]])
def test_the_derivative_of_the_moments(classes):
    pool, rng = Pool(np.array(classes), 7, 2.0), np.random.default_rng(0)
    moments = jax.jit(lambda x: ravel_pytree(pool(*x))[0])
    weights, change = rng.random((2, 2, 4))
    slope = jax.jvp(moments, (weights,), (change,))[1]
    above, below = (moments(weights + h * change) for h in (1e-6, -1e-6))
    assert np.allclose(slope, (above - below) / 2e-6, atol=1e-7)


def straight_flows(level, gaps):
    """One flow for each row of gaps between the cost to come and phi, at the law (level, rest)."""
    gaps = np.array(gaps, dtype=float)
    t = np.where(np.isnan(gaps), np.nan, np.linspace(0, 1, gaps.shape[1]))
    m = np.broadcast_to([level, 1 - level], (*gaps.shape, 2))
    return flows.Paths(t, m, 1 - gaps, gaps, np.isfinite(gaps)), 1 + 0 * gaps


@pytest.mark.parametrize(("age", "stretches"), [(0, 1), (trail.YOUTH, 2), (10**6, trail.MEMORY)])
def test_the_trail_keeps_recent_flows_and_forgets_old_ones(age, stretches):
    kept, rng = trail.Trail.empty(2), np.random.default_rng(0)
    levels = np.linspace(0, 1, trail.MEMORY + 3)
    for level in levels:
        kept = kept.extended(rng, *straight_flows(level, [[0, 0, 0]]), age)
    for masses in (kept.points[:, 1], kept.nodes[:, 2]):
        assert np.array_equal(np.unique(masses), levels[-stretches:])


def test_the_trail_is_dense_where_the_error_arises_and_ends_with_its_flows():
    given = straight_flows(0.5, [[0.1, 0.1, 0, 0, np.nan]])
    t = trail.Trail.empty(2).extended(np.random.default_rng(0), *given, 10**6).points[:, 0]
    assert t.max() <= 0.75
    expected = trail.BY_ERROR + (1 - trail.BY_ERROR) / 4
    assert np.mean((t > 0.25) & (t < 0.5)) == pytest.approx(expected, abs=0.03)


def test_rough_flows_tend_to_the_cost_of_the_feedback(trainer, phi, monkeypatch):
    monkeypatch.setattr(flows, "FEWEST_STEPS", 500)
    m = np.array([[0.7, 0.1, 0.2, 0.0]])
    paths = trainer.scout.program(phi, np.zeros(1), m)
    paid = follow(trainer.model, phi.control, 0.0, m[0]).cost
    gap = abs(paid - paths.value[0, 0])
    assert gap > 0.1
    assert abs(flows.costs_to_come(paths, 0.7)[0, 0] - paid) < 0.005 * gap


def test_a_stretch_that_blows_up_is_undone(trainer):
    fresh = Trainer(trainer.model, trainer.settings, trainer.checkpoint())
    good, bad = (jax.tree.map(lambda w, x=x: jnp.full_like(w, x), fresh.weights) for x in (1, 2))
    for weights, spread in ((good, 1e-3), (bad, np.nan), (bad, 1.0)):
        fresh._keep_or_undo((weights, fresh.memory), spread)
        assert fresh.weights is good
    fresh._keep_or_undo((bad, fresh.memory), 0.05)
    assert fresh.weights is bad
    fresh.finish("done")
    assert fresh.weights is good


def test_old_flows_are_kept_on_a_complete_graph_but_not_on_a_small_sparse_one():
    assert keeps_old_flows(hand_models.poster(3))
    assert not keeps_old_flows(hand_models.vaccination())


def test_the_batch_grows_with_the_time_allowed_but_not_past_a_budget_of_steps(trainer):
    def batch(**budget):
        return choose_recipe(trainer.model, Settings(**budget), trainer.survey).batch

    assert batch() == batch(seconds=2) == batch(seconds=600, steps=100) < batch(seconds=600)


def test_the_sizes_for_a_gpu_take_a_sound_step(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    trainer = Trainer(hand_models.poster(2), Settings())
    assert (trainer.recipe.batch, trainer.recipe.width) == (1024, 64)
    trainer.recipe = replace(trainer.recipe, stretch=1)
    assert trainer.advance(np.array([0.1]), 1.0).kept.all()


@pytest.mark.parametrize(
    "bad", [{"method": "magic"}, {"steps": -1}, {"seconds": float("nan")}, {"batch": 2.5}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ProblemError, match=next(iter(bad))):
        Settings(**bad)
